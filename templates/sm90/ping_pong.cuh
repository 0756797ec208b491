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

  DEVICE void pass_turn() const {
    const int next = group_ + 1 == kGroups ? 0 : group_ + 1;
    if (kEnabled) ptx::named_barrier_arrive(ping_pong_barrier(next), 2 * kGroupThreads);
  }

 private:
  int group_;
};

}  // namespace attnjit::kernel::sm90
