// From 8-bit numbers to 16-bit ones, which hold them exactly.
#pragma once

#include "abi/decode_arguments.h"
#include "ptx/math.cuh"

namespace attnjit::kernel::ptx {

// Each hexadecimal digit of the order picks one of the two words' eight bytes.
template <u32 kOrder>
DEVICE u32 pick_bytes(u32 first, u32 second) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(first) : "r"(second), "n"(kOrder));
  return first;
}

template <int kHalf>
DEVICE u32 e4m3_to_f16(u32 word) {
  u32 pair;
#if __CUDA_ARCH__ >= 890
  unsigned short halves[2];  // a shift would cost an instruction
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(halves[kHalf]));
#else
  // Moved to f16's places, the bits mean 2^-8 of the number. Only NaN's carry out of the magnitude.
  const u32 high_bytes = pick_bytes<(kHalf ? 0x3424 : 0x1404)>(word, 0);
  const u32 magnitudes = high_bytes & 0x7f007f00;
  const u32 nans = (magnitudes + 0x01000100) & 0x80008000;
  pair = multiply_pairs<Element::f16>((high_bytes & 0x80008000) | (magnitudes | nans) >> 1,
                                      0x5c005c00);
#endif
  return pair;
}

// The number plus 128 becomes the last bits of 1024, and 1152 is then taken off.
template <int kHalf>
DEVICE u32 i8_to_f16(u32 word) {
  u32 pair = pick_bytes<(kHalf ? 0x4342 : 0x4140)>(word ^ 0x80808080, 0x64);
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x64806480));
  return pair;
}

// It is the high byte of an f16.
template <int kHalf>
DEVICE u32 e5m2_to_f16(u32 word) {
  return pick_bytes<(kHalf ? 0x3424 : 0x1404)>(word, 0);
}

// Under the high byte of 128, the low seven bits give 128 more than they mean. The sign bit alone
// gives 128 or 256, which is what has to be taken off.
template <int kHalf>
DEVICE u32 i8_to_bf16(u32 word) {
  const u32 bytes = pick_bytes<(kHalf ? 0x4342 : 0x4140)>(word, 0x43);
  u32 pair = bytes & 0xff7fff7f;
  asm("sub.rn.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(bytes & 0xff80ff80));
  return pair;
}

// The low two bytes of a word, or the high two.
template <Element kType, Bytes kBytes, int kHalf>
DEVICE u32 widen(u32 word) {
  if constexpr (kBytes == Bytes::i8 && kType == Element::bf16 && __CUDA_ARCH__ >= 900) {
    return i8_to_bf16<kHalf>(word);
  }
  const u32 pair = kBytes == Bytes::e4m3   ? e4m3_to_f16<kHalf>(word)
                   : kBytes == Bytes::e5m2 ? e5m2_to_f16<kHalf>(word)
                                           : i8_to_f16<kHalf>(word);
  if (kType == Element::f16) return pair;
  return pick_bytes<0x7632>(__float_as_uint(unpack<Element::f16>(pair, false)),
                            __float_as_uint(unpack<Element::f16>(pair, true)));
}

}  // namespace attnjit::kernel::ptx
