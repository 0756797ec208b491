// One warp's product on the tensor cores: 16 x 8 sums, over 32 bytes of each factor's row.
#pragma once

#include "core/base.cuh"

#define MMA(kind)                                                    \
  asm("mma.sync.aligned." kind                                       \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, " \
      "%2, %3};"                                                     \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])   \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

namespace attnjit::kernel::ptx {

constexpr u32 kTf32Bits = 0xffffe000;

// f32 factors count as TF32: their other bits are ignored.
template <Element kType>
DEVICE void mma(float* sums, const u32* a, const u32* b) {
  if constexpr (kType == Element::f32) {
    MMA("m16n8k8.row.col.f32.tf32.tf32");
  } else if constexpr (kType == Element::bf16) {
    MMA("m16n8k16.row.col.f32.bf16.bf16");
  } else if constexpr (__CUDA_ARCH__ >= 800) {
    MMA("m16n8k16.row.col.f32.f16.f16");
  } else {
    UNROLL for (int half = 0; half < 2; ++half) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
          "{%0, %1, %2, %3};"
          : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
          : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
    }
  }
}

// Factors in e4m3, from sm_89 on.
DEVICE void mma_bytes(float* sums, const u32* a, const u32* b) {
  MMA("m16n8k32.row.col.f32.e4m3.e4m3");
}

// The same in int8.
DEVICE void mma_bytes(int* sums, const u32* a, const u32* b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// To bf16, where the largest floats would otherwise round to infinity. NVRTC 12.0 can only avoid
// that by rounding towards zero.
DEVICE u32 pack_finite(float low, float high) {
  u32 pair;
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
  asm("cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#else
  asm("cvt.rz.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#endif
  return pair;
}

// Ties go to even where that is one instruction, and otherwise away from zero.
DEVICE u32 round_to_tf32(u32 bits) {
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
  return bits;
}

}  // namespace attnjit::kernel::ptx
