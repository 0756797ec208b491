// Arithmetic on two floats, which sm_100 and its kin do in one instruction.
#pragma once

#include "core/base.cuh"

#define HAS_FLOAT_PAIRS (__CUDA_ARCH__ >= 1000 && __CUDA_ARCH__ < 1200)

namespace attnjit::kernel::ptx {

// results = x * factor + addend
DEVICE void multiply_add_two(float (&results)[2], const float* x, float factor, float addend) {
#if HAS_FLOAT_PAIRS
  asm("{\n"
      ".reg .b64 x, factor, addend;\n"
      "mov.b64 x, {%2, %3};\n"
      "mov.b64 factor, {%4, %4};\n"
      "mov.b64 addend, {%5, %5};\n"
      "fma.rn.f32x2 x, x, factor, addend;\n"
      "mov.b64 {%0, %1}, x;\n"
      "}"
      : "=f"(results[0]), "=f"(results[1])
      : "f"(x[0]), "f"(x[1]), "f"(factor), "f"(addend));
#else
  results[0] = fmaf(x[0], factor, addend);
  results[1] = fmaf(x[1], factor, addend);
#endif
}

class SumOfPairs {
 public:
#if HAS_FLOAT_PAIRS
  DEVICE void start(const float (&pair)[2]) {
    low_ = pair[0];
    high_ = pair[1];
  }

  DEVICE void add(const float (&pair)[2]) {
    asm("{\n"
        ".reg .b64 sums, pair;\n"
        "mov.b64 sums, {%0, %1};\n"
        "mov.b64 pair, {%2, %3};\n"
        "add.rn.f32x2 sums, sums, pair;\n"
        "mov.b64 {%0, %1}, sums;\n"
        "}"
        : "+f"(low_), "+f"(high_)
        : "f"(pair[0]), "f"(pair[1]));
  }

  DEVICE float total() const { return low_ + high_; }

 private:
  float low_;
  float high_;
#else
  DEVICE void start(const float (&pair)[2]) { sum_ = pair[0] + pair[1]; }
  DEVICE void add(const float (&pair)[2]) { sum_ = sum_ + pair[0] + pair[1]; }
  DEVICE float total() const { return sum_; }

 private:
  float sum_;
#endif
};

// NVRTC 12.8 knows these architectures, but not yet this instruction.
DEVICE float max_of_three(float a, float b, float c) {
#if HAS_FLOAT_PAIRS && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1209
  asm("max.f32 %0, %0, %1, %2;" : "+f"(a) : "f"(b), "f"(c));
  return a;
#else
  return fmaxf(fmaxf(a, b), c);
#endif
}

}  // namespace attnjit::kernel::ptx
