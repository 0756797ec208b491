// Scalar and packed arithmetic.
#pragma once

#include "core/base.cuh"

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
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(least));
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(most));
  return x;
#else
  return x < least ? least : x > most ? most : x;
#endif
}

// From sm_80 on.
DEVICE float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Keeps the compiler from moving a use of a register across a fence or a wait.
DEVICE void pin(float& value) { asm volatile("" : "+f"(value)); }
DEVICE void pin(int& value) { asm volatile("" : "+r"(value)); }
DEVICE void pin(u32& value) { asm volatile("" : "+r"(value)); }
DEVICE void pin(Pair<Element::f32>& pair) { asm volatile("" : "+f"(pair.low), "+f"(pair.high)); }

template <class T, int kCount>
DEVICE void pin(T (&values)[kCount]) {
  UNROLL for (int i = 0; i < kCount; ++i) pin(values[i]);
}

// The compiler neither moves nor reuses these two.
DEVICE u32 lane_read_afresh() {
  u32 lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

DEVICE u32 thread_read_afresh() {
  u32 thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

// A word with its lowest `count` bits set; counts above 32 set all.
DEVICE u32 low_bits(u32 count) {
  u32 high;
  asm("shl.b32 %0, -1, %1;" : "=r"(high) : "r"(count));
  return ~high;
}

// Rounds to the nearest, as later architectures do in one instruction for two.
template <Element kType>
DEVICE u32 narrow(float value) {
  if constexpr (kType == Element::bf16) {
    const u32 bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  unsigned short half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}

template <Element kType>
DEVICE Pair<kType> pack(float low, float high) {
  Pair<kType> pair;
  if constexpr (kType == Element::f32) {
    pair = {low, high};
  } else if constexpr (__CUDA_ARCH__ < 800) {
    pair = narrow<kType>(low) | narrow<kType>(high) << 16;
  } else if constexpr (kType == Element::f16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// The low half of a pair, or the high one.
template <Element kType>
DEVICE float unpack(Pair<kType> pair, bool high) {
  float value;
  if constexpr (kType == Element::f32) {
    value = high ? pair.high : pair.low;
  } else if constexpr (kType == Element::bf16) {
    value = __uint_as_float(high ? pair & 0xffff0000 : pair << 16);
  } else {
    asm("cvt.f32.f16 %0, %1;"
        : "=f"(value)
        : "h"(static_cast<unsigned short>(high ? pair >> 16 : pair)));
  }
  return value;
}

// Element i of some words.
template <Element kType>
DEVICE float element_of(const u32* words, int i) {
  if constexpr (kType == Element::f32) {
    return __uint_as_float(words[i]);
  } else {
    return unpack<kType>(words[i / 2], i % 2);
  }
}

// Written in C++, a product with a large constant costs two more instructions.
DEVICE u64 wide_product(u32 a, u32 b) {
  u64 product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
}

// Fills each half with ones, unless its magnitude as f16 is below that half of `least`.
DEVICE u32 magnitudes_not_below(u32 pair, u32 least) {
  // ptxas makes one instruction of these two. For bf16 it does not.
  asm("abs.f16x2 %0, %0;" : "+r"(pair));
  asm("set.geu.u32.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(least));
  return pair;
}

// Fills each half with its top bit.
DEVICE u32 spread_signs(u32 pair) {
  asm("prmt.b32 %0, %0, 0, 0xbb99;" : "+r"(pair));
  return pair;
}

// Transposes the 8x8 matrix of which each lane holds a pair.
DEVICE u32 transpose_pairs(u32 pair) {
#if __CUDA_ARCH__ >= 750
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
#else
  const int own = threadIdx.x % kWarpSize;
  const auto from_row = [&](int row) {
    return __shfl_sync(kAllLanes, pair, 4 * row + own / 8) >> own / 4 % 2 * 16 & 0xffff;
  };
  return from_row(own % 4 * 2) | from_row(own % 4 * 2 + 1) << 16;
#endif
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

// Of f16 pairs.
DEVICE u32 multiply_add_halves(u32 a, u32 b, u32 c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

}  // namespace attnjit::kernel::ptx
