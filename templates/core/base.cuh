// Types and constants that every template uses. NVRTC has no standard headers.
#pragma once

#include "abi/arguments.h"
#include "abi/sizes.h"

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

// Follows the declaration of what wgmma reads, where the first product ignores it or comes after a
// write. Up to 12.8, ptxas serialises every wgmma unless it has a value. Later ones would only
// schedule the loop worse for that.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ <= 1208
#define ANY_VALUE = {}
#else
#define ANY_VALUE
#endif

namespace attnjit::kernel {

using u32 = unsigned;
using u64 = unsigned long long;

constexpr u32 kAllLanes = ~0u;
constexpr float kLn2 = 0.6931471805599453f;
constexpr float kLog2E = 1.4426950408889634f;

constexpr int bytes_of(Element type) { return type == Element::f32 ? 4 : 2; }

// For f32, a little less, which leaves room for a rounding.
constexpr float largest_of(Element type) {
  return type == Element::f16 ? 0x1.ffcp15f : type == Element::bf16 ? 0x1.fep127f : 0x1.fffff8p127f;
}

struct alignas(kChunkBytes) Chunk {
  u32 words[4];
};

// Two neighbouring elements in registers.
template <Element kType>
struct PairOf {
  using Type = u32;
};

template <>
struct PairOf<Element::f32> {
  struct alignas(8) Type {
    float low;
    float high;
  };
};

template <Element kType>
using Pair = typename PairOf<kType>::Type;

DEVICE float infinity() { return __uint_as_float(0x7f800000); }
DEVICE float not_a_number() { return __uint_as_float(0x7fffffff); }

DEVICE u32 divide(u32 n, const Divisor& divisor) {
  return (__umulhi(n, divisor.multiplier) + n) >> divisor.shift;
}

}  // namespace attnjit::kernel
