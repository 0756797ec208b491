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

  DEVICE void wait_for_turn() const {
    if (kEnabled) ptx::named_barrier_sync(ping_pong_barrier(group_), 2 * kGroupThreads);
  }

  // ptxas moves a barrier up through the arithmetic before it, by a distance that changes with
  // unrelated code. It cannot move this one above `result`, since it does not know that grids have
  // only one row.
  DEVICE void pass_turn(u32 result = 0) const {
    const int next = group_ + 1 == kGroups ? 0 : group_ + 1;
    const int barrier = ping_pong_barrier(next) | int(result & blockIdx.y);
    if (kEnabled) ptx::named_barrier_arrive(barrier, 2 * kGroupThreads);
  }

 private:
  int group_;
};

}  // namespace attnjit::kernel::sm90
