// Forward attention on Hopper: a persistent block of one producer warpgroup, which loads tiles by
// TMA, and one consumer warpgroup for every 64 rows of the query tile.
#pragma once

#include "hopper/forward_consumer.cuh"
#include "hopper/forward_producer.cuh"

namespace attnjit::kernel::hopper {

template <class Config>
DEVICE void forward(const ForwardArguments& args) {
  extern __shared__ __align__(1024) char shared_memory[];
  const ForwardStorage<Config> storage{u32(__cvta_generic_to_shared(shared_memory))};
  if (threadIdx.x == 0) storage.initialise();
  __syncthreads();  // nobody may use a barrier before it is initialised

  // ptxas honours the register counts only if each role is one arm of a single branch.
  const int warp = warp_index();
  if (warp < kGroupWarps) {
    ptx::shrink_registers<Config::kProducerRegisters>();
    produce(args, storage, warp);
  } else {
    ptx::grow_registers<Config::kConsumerRegisters>();
    Consumer<Config>(args, storage, warp - kGroupWarps).run();
  }
}

}  // namespace attnjit::kernel::hopper
