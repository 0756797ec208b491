// Scalar and packed arithmetic.
#pragma once

#include "base.cuh"

namespace attnjit::kernel::ptx {

// Without .ftz each of these three costs extra instructions.
DEVICE float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Unlike fmaxf and fminf, keeps a NaN.
DEVICE float clamp(float x, float least, float most) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(least));
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(most));
  return x;
}

// A word with its lowest `count` bits set; counts above 32 set all.
DEVICE u32 low_bits(u32 count) {
  u32 high;
  asm("shl.b32 %0, -1, %1;" : "=r"(high) : "r"(count));
  return ~high;
}

template <Element kType>
DEVICE u32 pack(float low, float high) {
  u32 pair;
  if constexpr (kType == Element::f16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <Element kType>
DEVICE u32 multiply_pairs(u32 a, u32 b) {
  if constexpr (kType == Element::f16) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

}  // namespace attnjit::kernel::ptx
