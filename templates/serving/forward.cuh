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
  ptx::follow_previous_kernel();
  sm90::take_roles<Config, Config::kProducerWarps>(
      [&](int warp) { Producer<Config>(args, storage, warp).run(); },
      [&](int warp) {
        if constexpr (Memory::kIsWide) {
          WideConsumer<Config>(args, storage, warp).run(warp < sm90::kGroupWarps);
        } else {
          NarrowConsumer<Config>(args, storage, warp).run();
        }
      });
}

}  // namespace attnjit::kernel::serving
