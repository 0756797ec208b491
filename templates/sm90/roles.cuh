// Warp specialisation. A persistent block has one producer warpgroup, which loads tiles by TMA, and
// two or more consumer warpgroups, which each own 64 resident rows.
#pragma once

#include "ptx/dependent_launch.cuh"
#include "ptx/memory.cuh"
#include "ptx/warpgroup.cuh"
#include "scores/residue.cuh"
#include "sm90/layout.h"

namespace attnjit::kernel::sm90 {

// Each role is called with the storage and the index of its warp within the role.
template <class Config, class Storage, class Producer, class Consumer>
DEVICE void run_roles(const MainloopArguments& mainloop, Producer produce, Consumer consume) {
  constexpr bool kIsBackward = Config::kScoreGradient || Config::kKeyRows;
  const Storage storage{ptx::dynamic_shared_memory()};
  if (threadIdx.x == 0) storage.initialise();
  if (!mainloop.overlaps_previous ||
      (kIsBackward && mainloop.follows_correction && has_any_common_part(mainloop.common_keys)))
    ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  __syncthreads();  // nobody may use a barrier before it is initialised

  // ptxas honours the register counts only if each role is one arm of a single branch.
  const int warp = warp_index();
  if (warp < kGroupWarps) {
    ptx::shrink_registers<Config::kProducerRegisters>();
    produce(storage, warp);
    __syncwarp();                     // an idle lane's wait would stop those that still load
    ptx::wait_for_previous_kernel();  // so that this kernel's end stands for that one's too
  } else {
    ptx::grow_registers<Config::kConsumerRegisters>();
    consume(storage, warp - kGroupWarps);
  }
}

}  // namespace attnjit::kernel::sm90
