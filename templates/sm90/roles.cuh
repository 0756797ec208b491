// Warp specialisation. A persistent block has one producer warpgroup, which loads tiles, and two
// or more consumer warpgroups, which each own 64 resident rows.
#pragma once

#include "ptx/dependent_launch.cuh"
#include "ptx/memory.cuh"
#include "ptx/warpgroup.cuh"
#include "scores/residue.cuh"
#include "sm90/layout.h"

namespace attnjit::kernel::sm90 {

// Each role is called with the index of its warp within the role, once the block has met.
template <class Config, int kProducerWarps = kGroupWarps, class Producer, class Consumer>
DEVICE void take_roles(Producer produce, Consumer consume) {
  __syncthreads();  // nobody may use a barrier before it is initialised

  // ptxas honours the register counts only if each role is one arm of a single branch.
  const int warp = warp_index();
  if (warp < kProducerWarps) {
    ptx::shrink_registers<Config::kProducerRegisters>();
    produce(warp);
  } else {
    ptx::grow_registers<Config::kConsumerRegisters>();
    consume(warp - kProducerWarps);
  }
}

// For kernels with the usual arguments. Each role also gets the storage.
template <class Config, class Storage, class Producer, class Consumer>
DEVICE void run_roles(const MainloopArguments& mainloop, Producer produce, Consumer consume) {
  const Storage storage{ptx::dynamic_shared_memory()};
  if (threadIdx.x == 0) storage.initialise();
  if (!mainloop.overlaps_previous || (Config::kRecomputesWeights && mainloop.follows_correction &&
                                      has_any_common_part(mainloop.common_keys)))
    ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  take_roles<Config>(
      [&](int warp) {
        produce(storage, warp);
        __syncwarp();                     // an idle lane's wait would stop those that still load
        ptx::wait_for_previous_kernel();  // so that this kernel's end stands for that one's too
      },
      [&](int warp) { consume(storage, warp); });
}

}  // namespace attnjit::kernel::sm90
