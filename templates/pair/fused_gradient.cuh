// The whole pair backward in one kernel, for short keys: the row terms, and dQ, dK, dV and the
// gradient of the bias, with one exponential for each score. With c the scale:
//
//   delta = rowsum(dO * O)
//   S^T  = c K Q^T + key mask + bias^T      P^T  = exp(S^T - LSE)           dV += P^T dO
//   dP^T = V dO^T                           dS^T = P^T * (dP^T - delta)     dK += c dS^T Q
//   dQ   = c dS K                           dBias = sum over batch slices of dS
//
// For a tile of 128 keys and a chunk of 256 queries, the bias stays in shared memory and its
// gradient in registers, while the slices of one batch split stream past. More keys take a cluster
// of two blocks, which add their dQ through shared memory.
//
//   producer          | Q, dO and O of block j+2 ...; the terms of block j+1 ...
//   two for the keys  |                  | scores of i | exponentials | dS, to shared memory | ...
//   their products    | sums of i-1; S_i |             | dP_i         |                      | ...
//   one for dQ        | dS K of block j-1 | send it, or add the other block's and store | ...
//
// These are the five products of FlashAttention-2's backward, in a fixed order. The tensor cores
// subtract delta, and on the short cut the LSE (factors.cuh). Each step of 32 queries knows from
// its terms whether it may take that, so nothing is ever redone.
#pragma once

#include "pair/fused/keys.cuh"
#include "pair/fused/producer.cuh"
#include "pair/fused/queries.cuh"
#include "ptx/dependent_launch.cuh"

namespace attnjit::kernel::pair {

template <class Config>
DEVICE void fused_gradient(const PairFusedGradientArguments& args) {
  constexpr bool kHasCluster = Config::kClusterBlocks > 1;
  constexpr int kRegisterFile = 65536 / sm90::kGroupThreads;  // for one thread of each warpgroup
  constexpr int kQueryRegisters =
      kRegisterFile - Config::kProducerRegisters - 2 * Config::kConsumerRegisters;
  const MainloopArguments& mainloop = args.keys.mainloop;
  const FusedStorage<Config> storage{ptx::dynamic_shared_memory()};
  if (threadIdx.x == 0) storage.initialise();
  // Nobody may use a barrier before it is initialised.
  kHasCluster ? ptx::sync_cluster() : __syncthreads();
  if (!mainloop.overlaps_previous) ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();

  const int warp = warp_index();
  if (warp < sm90::kGroupWarps) {
    ptx::shrink_registers<Config::kProducerRegisters>();
    feed_fused(args, storage, warp);
  } else if (warp < 2 * sm90::kGroupWarps) {
    ptx::shrink_registers<kQueryRegisters>();
    ptx::wait_for_previous_kernel();  // for the keys' common parts, which only dQ needs
    QuerySums<Config> sums(args, storage, warp - sm90::kGroupWarps);
    for_each_query_chunk<Config>(mainloop, [&](const WorkItem& item, int chunk) {
      for_each_slice_set<Config>(item,
                                 [&](const WorkItem& slice) { sums.process_slice(slice, chunk); });
    });
    // The last sum that was sent has arrived. Threads that have ended count as present.
    if (kHasCluster) ptx::sync_cluster();
  } else {
    ptx::grow_registers<Config::kConsumerRegisters>();
    KeySums<Config> sums(args, storage, warp - 2 * sm90::kGroupWarps);
    for_each_query_chunk<Config>(
        mainloop, [&](const WorkItem& item, int chunk) { sums.process_chunk(item, chunk); });
  }
}

}  // namespace attnjit::kernel::pair
