// Ping-pong, as in FlashAttention-3: warpgroups take turns to start their products, so that one's
// softmax runs under the others' products. Every warpgroup must take the same number of turns.
#pragma once

#include "ptx/barrier.cuh"
#include "sm90/layout.h"

namespace attnjit::kernel::sm90 {

// Named barrier 0 is __syncthreads. Warpgroup g has one for its turn and one to itself.
DEVICE int ping_pong_barrier(int group) { return 1 + 2 * group; }
DEVICE int group_barrier(int group) { return 2 + 2 * group; }

template <int kGroups, bool kEnabled>
class PingPongBarrier {
 public:
  DEVICE explicit PingPongBarrier(int group) : group_(group) {
    if (group == kGroups - 1) pass_turn();
  }

  // ptxas moves a barrier up through the arithmetic before it, by a distance that changes with
  // unrelated code. It cannot move these two above `result`.
  DEVICE void wait_for_turn(u32 result = 0) const {
    if (kEnabled) ptx::named_barrier_sync(barrier_after(result, group_), 2 * kGroupThreads);
  }

  DEVICE void pass_turn(u32 result = 0) const {
    const int next = group_ + 1 == kGroups ? 0 : group_ + 1;
    if (kEnabled) ptx::named_barrier_arrive(barrier_after(result, next), 2 * kGroupThreads);
  }

 private:
  // ptxas does not know that grids have only one row.
  DEVICE static int barrier_after(u32 result, int group) {
    return ping_pong_barrier(group) | int(result & blockIdx.y);
  }

  int group_;
};

}  // namespace attnjit::kernel::sm90
