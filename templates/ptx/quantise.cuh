// From floats to 8-bit numbers. They round to the nearest, ties to even, and saturate.
#pragma once

#include "ptx/bytes.cuh"

namespace attnjit::kernel::ptx {

constexpr float largest_of(Bytes type) {
  return type == Bytes::e4m3 ? 448 : type == Bytes::e5m2 ? 57344 : 127;
}

// As the instruction of sm_89 does.
template <Bytes kBytes>
DEVICE u32 to_float8(float value) {
  constexpr u32 kDroppedBits = kBytes == Bytes::e4m3 ? 20 : 21;
  constexpr u32 kBias = kBytes == Bytes::e4m3 ? 7 : 15;
  constexpr u32 kLeastNormal = (128 - kBias) << 23;
  // Next to this float, others are spaced as the type's subnormals are.
  constexpr u32 kAnchor = kLeastNormal + (kDroppedBits << 23);
  const float magnitude = fminf(fabsf(value), largest_of(kBytes));
  const u32 bits = __float_as_uint(magnitude);
  const u32 half = (1u << (kDroppedBits - 1)) - 1 + (bits >> kDroppedBits & 1);
  const u32 normal = (bits + half - ((127 - kBias) << 23)) >> kDroppedBits;
  const u32 subnormal = __float_as_uint(__fadd_rn(magnitude, __uint_as_float(kAnchor))) - kAnchor;
  const u32 sign = __float_as_uint(value) >> 24 & 0x80;
  return value != value ? 0x7f : sign | (bits < kLeastNormal ? subnormal : normal);
}

// NaN becomes zero.
DEVICE u32 to_i8(float value) {
  u32 word;
  asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(word) : "f"(value));
  return word & 0xff;
}

// Into the low two bytes of a word.
template <Bytes kBytes>
DEVICE u32 quantise(float low, float high) {
  if constexpr (kBytes == Bytes::i8) {
    return to_i8(low) | to_i8(high) << 8;
  } else if constexpr (__CUDA_ARCH__ < 890) {
    return to_float8<kBytes>(low) | to_float8<kBytes>(high) << 8;
  } else {
    unsigned short pair;
    if constexpr (kBytes == Bytes::e4m3) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    }
    return pair;
  }
}

// From sm_89 on. ptxas folds this move into the second conversion.
DEVICE u32 four_e4m3(float first, float second, float third, float fourth) {
  u32 word;
  asm("mov.b32 %0, {%1, %2};"
      : "=r"(word)
      : "h"(static_cast<unsigned short>(quantise<Bytes::e4m3>(first, second))),
        "h"(static_cast<unsigned short>(quantise<Bytes::e4m3>(third, fourth))));
  return word;
}

}  // namespace attnjit::kernel::ptx
