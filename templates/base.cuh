// Types and constants that every template uses. NVRTC has no standard headers.
#pragma once

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

namespace attnjit::kernel {

using u32 = unsigned;
using u64 = unsigned long long;

enum class Element { f16, bf16 };

constexpr int kElementBytes = 2;
constexpr int kWarpSize = 32;
constexpr u32 kAllLanes = ~0u;

DEVICE float infinity() { return __uint_as_float(0x7f800000); }
DEVICE float not_a_number() { return __uint_as_float(0x7fffffff); }

}  // namespace attnjit::kernel
