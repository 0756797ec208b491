// A multistage cp.async pipeline: all of a block's threads fill each stage, and later read it.
#pragma once

#include "ptx/copy.cuh"

namespace attnjit::kernel::warp_mma {

// `load(stage)` starts the copies for the next stage, if there is one. Nobody may still be reading
// the stages when a stream begins. Copies that are started before it land with its first stage.
template <int kStages, int kStageBytes, class Load>
class Stream {
 public:
  DEVICE Stream(u32 base, Load load) : base_(base), load_(load) {}

  // Before the first `acquire`, all stages but the last must have been started, in order.
  DEVICE void start(int first, int end) {
    NO_UNROLL for (int stage = first; stage < end; ++stage) fill(stage * kStageBytes);
  }

  // The address of the next stage, which stays as it is until the call after this. `refill` must
  // follow. Between the two, a product can start without queueing behind the copies.
  DEVICE u32 acquire() {
    if constexpr (kStages == 1) {
      __syncthreads();  // everybody has read the stage
      fill(0);
    }
    ptx::wait_for_copies<(kStages > 1 ? kStages - 2 : 0)>();
    __syncthreads();  // everybody's copies have landed, and everybody has read the stage before
    return base_ + following();
  }

  DEVICE void refill() {
    if constexpr (kStages > 1) fill(free_);
    free_ = following();
  }

 private:
  static constexpr u32 kLast = (kStages - 1) * kStageBytes;

  DEVICE u32 following() const { return free_ == kLast ? 0 : free_ + kStageBytes; }

  DEVICE void fill(u32 offset) {
    load_(base_ + offset);
    ptx::commit_copies();
  }

  u32 base_;
  u32 free_ = kLast;
  Load load_;
};

template <int kStages, int kStageBytes, class Load>
DEVICE Stream<kStages, kStageBytes, Load> stream_of(u32 base, Load load) {
  Stream<kStages, kStageBytes, Load> stream(base, load);
  stream.start(0, kStages - 1);
  return stream;
}

}  // namespace attnjit::kernel::warp_mma
