// The forward for an inference engine's step on Hopper: any mix of prompts, chunks, drafts and
// decodes, from any KV cache. With m the row_max of scores/softmax.cuh and c the scale, each block
// j of a work item's keys gives
//
//   S_j = Q K_j^T            P_j = exp(c (S_j - m))
//   l  += rowsum(P_j)        O  += P_j V_j
//
// A tile's rows are a sequence's queries in all the heads of a GQA group. plan.cuh has cut the
// sequences into tiles and split their keys, each by its own lengths. One persistent block on each
// multiprocessor draws those work items:
//
//   plan      | lengths, splits, sorted tiles |
//   producer                                  | draw | load K, Q and V, by block  | draw | ...
//   consumers                                               | wgmma and softmax   | store | ...
//   merge                                                     ... | the rows that were split |
#pragma once

#include "serving/narrow.cuh"
#include "serving/producer.cuh"
#include "serving/wide.cuh"
#include "sm90/roles.cuh"

namespace attnjit::kernel::serving {

template <class Config>
DEVICE void forward(const ServingArguments& args) {
  using Memory = Storage<Config>;
  const Memory storage{ptx::dynamic_shared_memory()};
  if (threadIdx.x == 0) storage.initialise();
  if (blockIdx.x >= args.rehearsing_blocks) ptx::follow_previous_kernel();
  const auto produce = [&](int warp) { Producer<Config>(args, storage, warp).run(); };
  if constexpr (Memory::kIsWide) {
    __syncthreads();  // nobody may use a barrier before it is initialised
    // As in sm90/roles.cuh, but the leader takes some of the follower's registers.
    const int warp = warp_index();
    if (warp < sm90::kGroupWarps) {
      ptx::shrink_registers<Config::kProducerRegisters>();
      produce(warp);
    } else if (warp < 2 * sm90::kGroupWarps) {
      ptx::grow_registers<Config::kConsumerRegisters>();
      WideConsumer<Config>(args, storage, warp).lead();
    } else {
      ptx::grow_registers<kFollowerRegisters>();
      WideConsumer<Config>(args, storage, warp).follow();
    }
  } else {
    sm90::take_roles<Config, Config::kProducerWarps>(
        produce, [&](int warp) { NarrowConsumer<Config>(args, storage, warp).run(); });
  }
}

}  // namespace attnjit::kernel::serving
