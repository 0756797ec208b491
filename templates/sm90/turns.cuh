// Ping-pong: warpgroups start their products in turn, so that one's softmax runs under the
// others' products. Every warpgroup must take the same number of turns.
#pragma once

#include "ptx/barrier.cuh"
#include "sm90/tile.cuh"

namespace attnjit::kernel::hopper {

// Named barrier 0 is __syncthreads. Warpgroup g has one for its turn and one to itself.
DEVICE int turn_barrier(int group) { return 1 + 2 * group; }
DEVICE int group_barrier(int group) { return 2 + 2 * group; }

template <int kGroups, bool kEnabled>
class Turns {
 public:
  DEVICE explicit Turns(int group) : group_(group) {
    if (group == kGroups - 1) pass();
  }

  DEVICE void take() const {
    if (kEnabled) ptx::named_barrier_sync(turn_barrier(group_), 2 * kGroupThreads);
  }

  DEVICE void pass() const {
    const int next = group_ + 1 == kGroups ? 0 : group_ + 1;
    if (kEnabled) ptx::named_barrier_arrive(turn_barrier(next), 2 * kGroupThreads);
  }

 private:
  int group_;
};

}  // namespace attnjit::kernel::hopper
