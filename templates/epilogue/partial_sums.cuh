// Unfinished sums in the workspace. They keep the order of the threads' registers, and only a
// thread of the same index reads them again.
#pragma once

#include "core/fragment.cuh"

namespace attnjit::kernel {

// Goes through a block's part of the workspace, one accumulator after the other.
template <int kThreads>
class PartialSums {
 public:
  DEVICE PartialSums(char* workspace, u32 part, u64 floats_in_part, int thread = threadIdx.x)
      : next_(reinterpret_cast<Four*>(workspace) + part * (floats_in_part / 4) + thread) {}

  template <int kColumns>
  DEVICE void write(const Accumulator<kColumns>& sums) {
    UNROLL for (int i = 0; i < sums.kValues; i += 4, next_ += kThreads) {
      *next_ = {sums.values[i], sums.values[i + 1], sums.values[i + 2], sums.values[i + 3]};
    }
  }

  template <int kColumns>
  DEVICE void read(Accumulator<kColumns>& sums) {
    UNROLL for (int i = 0; i < sums.kValues; i += 4, next_ += kThreads) {
      const Four four = *next_;
      UNROLL for (int j = 0; j < 4; ++j) sums.values[i + j] = four.values[j];
    }
  }

  template <int kColumns>
  DEVICE void add_to(Accumulator<kColumns>& sums) {
    Accumulator<kColumns> saved;
    read(saved);
    sums.add(saved);
  }

 private:
  struct alignas(16) Four {
    float values[4];
  };

  Four* next_;
};

}  // namespace attnjit::kernel
