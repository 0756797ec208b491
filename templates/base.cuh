// Types and constants that every template uses. NVRTC has no standard headers.
#pragma once

#include "arguments.h"

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

namespace attnjit::kernel {

using u32 = unsigned;
using u64 = unsigned long long;

constexpr int kElementBytes = 2;
constexpr int kWarpSize = 32;
constexpr u32 kAllLanes = ~0u;
constexpr float kLn2 = 0.6931471805599453f;
constexpr float kLog2E = 1.4426950408889634f;

DEVICE float infinity() { return __uint_as_float(0x7f800000); }

DEVICE u32 divide(u32 n, const Divisor& divisor) {
  return (__umulhi(n, divisor.multiplier) + n) >> divisor.shift;
}

}  // namespace attnjit::kernel
