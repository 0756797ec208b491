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

// The compiler neither moves nor reuses this.
DEVICE u32 lane_read_afresh() {
  u32 lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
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

// The low half of a pair, or the high one.
template <Element kType>
DEVICE float unpack(u32 pair, bool high) {
  if constexpr (kType == Element::bf16)
    return __uint_as_float(high ? pair & 0xffff0000 : pair << 16);
  float value;
  asm("cvt.f32.f16 %0, %1;"
      : "=f"(value)
      : "h"(static_cast<unsigned short>(high ? pair >> 16 : pair)));
  return value;
}

// Written in C++, a product with a large constant costs two more instructions.
DEVICE u64 wide_product(u32 a, u32 b) {
  u64 product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
}

// Fills each half with ones, unless as bf16 it is below that half of `least`.
DEVICE u32 pairs_not_below(u32 pair, u32 least) {
  asm("set.geu.u32.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(least));
  return pair;
}

// Transposes the 8x8 matrix of which each lane holds a pair.
DEVICE u32 transpose_pairs(u32 pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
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
