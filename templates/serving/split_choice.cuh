// How finely a step's keys are split. All sequences get the same longest split, which is the best
// of 32 candidates by a rough model of the time. Times count blocks of keys. Every sum has a fixed
// order, so equal lengths give equal splits, and equal bits.
#pragma once

#include "abi/serving_arguments.h"
#include "core/fragment.cuh"
#include "ptx/barrier.cuh"

namespace attnjit::kernel::serving {

constexpr float kItemTime = 1;      // to start and end a work item
constexpr float kMergeTime = 2.5f;  // for the merge to start
constexpr float kSlotKeys = 3;      // that could be read while a slot is written and merged
constexpr float kShortestSplit = 2;
constexpr float kNearlyOne =
    0.9999f;  // keeps a rounding from lifting a quotient past a whole number

// In all key heads together.
struct alignas(16) SequenceWork {
  float rows;
  float tiles;
  float most_blocks;  // of a tile
  float mean_blocks;

  DEVICE float time(float splits) const { return tiles * fmaf(splits, kItemTime, mean_blocks); }
};

struct alignas(16) BatchWork {
  float time;
  float prompt_time;
  float most_blocks;

  DEVICE void add(const SequenceWork& work, bool is_prompt) {
    time += work.time(1);
    prompt_time += is_prompt ? work.time(1) : 0;
    most_blocks = fmaxf(most_blocks, work.most_blocks);
  }

  DEVICE BatchWork of_warp() const {
    return {warp_sum(time), warp_sum(prompt_time), warp_max(most_blocks)};
  }
};

struct SplitChoice {
  float splits_per_block;
  bool splits_any;
  u32 prompt_blocks;  // of the grid; none if all tiles wait in one queue

  DEVICE float splits_for(float blocks) const { return fmaxf(ceilf(blocks * splits_per_block), 1); }
  DEVICE float longest_split_of(float blocks) const {
    return ceilf(blocks * ptx::reciprocal(splits_for(blocks)) * kNearlyOne);
  }
  DEVICE u32 splits_of(const SequenceWork& work) const { return u32(splits_for(work.most_blocks)); }
};

// What a candidate makes of some sequences. Long items have at least half the longest's blocks.
struct alignas(16) SplitCosts {
  float time;
  float slots;
  float long_items;
  float long_time;

  DEVICE void add(const SplitCosts& more) {
    *this = {time + more.time, slots + more.slots, long_items + more.long_items,
             long_time + more.long_time};
  }
};

constexpr int kCostWarps = 8;

struct SplitChoiceMemory {
  BatchWork warps[kPlanThreads / kWarpSize];
  SplitCosts costs[kCostWarps][kWarpSize];
  SplitChoice choice;
};

// The first 16 cut the longest tile into 1 to 16 parts, and the others fit a block's mean load.
DEVICE SplitChoice candidate(int index, const BatchWork& batch, float mean_load) {
  constexpr int kHalf = kWarpSize / 2;
  const float split = index < kHalf ? batch.most_blocks * ptx::reciprocal(float(index + 1))
                                    : mean_load * (float(index) / kHalf);
  return {kNearlyOne * ptx::reciprocal(fmaxf(split, kShortestSplit)), false, 0};
}

// For the whole warp: what each lane's candidate makes of every so many sequences.
DEVICE SplitCosts costs_of(const SplitChoice& own, float longest, const SequenceWork* works,
                           int first, int sequences) {
  SplitCosts costs{};
  NO_UNROLL for (int i = first; i < sequences; i += kCostWarps) {
    const SequenceWork work = works[i];
    const float splits = own.splits_for(work.most_blocks);
    const float split_blocks = own.longest_split_of(work.most_blocks);
    // Of a prompt's tiles, fewer are long the more they differ.
    const float evenness = work.mean_blocks * ptx::reciprocal(fmaxf(work.most_blocks, 1));
    const float long_items = 2 * split_blocks > longest ? work.tiles * splits * evenness : 0;
    costs.add({work.time(splits), splits > 1 ? work.rows * splits : 0, long_items,
               long_items * fmaf(split_blocks, (1 + evenness) / 2, kItemTime)});
  }
  return costs;
}

// Infinite if the workspace has no room for those splits.
DEVICE float step_time(const ServingArguments& args, const BatchWork& batch,
                       const SplitCosts& costs, float longest) {
  const float per_block = ptx::reciprocal(float(args.blocks));
  const float rounds = ceilf(costs.long_items * per_block * kNearlyOne);
  const float long_time = rounds * costs.long_time * ptx::reciprocal(fmaxf(costs.long_items, 1));
  const float time = fmaxf(fmaxf(costs.time * per_block, longest + kItemTime), long_time);
  if (costs.slots == 0) return time;
  const float added_items = (costs.time - batch.time) / kItemTime;
  if (costs.slots > float(args.room) ||
      2 * added_items > float(kMostSplitTiles) * float(args.key_heads.value))
    return infinity();
  return time + kMergeTime +
         costs.slots * kSlotKeys * per_block * ptx::reciprocal(float(args.block_keys.value));
}

// For the first kCostWarps warps. Only the first one's result counts.
DEVICE SplitChoice best_candidate(const ServingArguments& args, SplitChoiceMemory& memory,
                                  const SequenceWork* works, int sequences) {
  const int warp = threadIdx.x / kWarpSize;
  const BatchWork batch =
      (lane() * kWarpSize < sequences ? memory.warps[lane()] : BatchWork{}).of_warp();
  const auto blocks = float(args.blocks);
  const float mean_load = batch.time * ptx::reciprocal(blocks);

  // Where every item is a small part of a block's load, the order alone evens the blocks out, even
  // in two queues. The prompts get more than their share, so that the step ends on short decodes.
  constexpr float kItemsForBalance = 4;
  constexpr float kPromptFavour = 1.6f;
  if (kItemsForBalance * batch.most_blocks <= mean_load) {
    const float favoured = kPromptFavour * batch.prompt_time;
    const float share = favoured * ptx::reciprocal(favoured + batch.time - batch.prompt_time + 1);
    return {0, false, u32(ceilf(blocks * share))};
  }
  if (args.room == 0 || sequences > kPlanThreads) return {};

  const SplitChoice own = candidate(lane(), batch, mean_load);
  const float longest = own.longest_split_of(batch.most_blocks);
  memory.costs[warp][lane()] = costs_of(own, longest, works, warp, sequences);
  ptx::named_barrier_sync(1, kCostWarps * kWarpSize);  // every warp's costs are there
  if (warp > 0) return {};
  SplitCosts costs{};
  UNROLL for (const auto& part : memory.costs) costs.add(part[lane()]);
  const float time = step_time(args, batch, costs, longest);
  const int best = __ffs(__ballot_sync(kAllLanes, -time == warp_max(-time))) - 1;
  return {__shfl_sync(kAllLanes, own.splits_per_block, best),
          __shfl_sync(kAllLanes, costs.slots, best) > 0, 0};
}

// For the whole block, whose threads each have some of the batch's work. `works` holds that of the
// first kPlanThreads sequences. With more than those, nothing is split.
DEVICE SplitChoice choose_splits(const ServingArguments& args, SplitChoiceMemory& memory,
                                 const BatchWork& own, const SequenceWork* works, int sequences) {
  const int warp = threadIdx.x / kWarpSize;
  if (warp * kWarpSize < sequences) memory.warps[warp] = own.of_warp();
  __syncthreads();  // all work is known
  if (warp < kCostWarps) {
    const SplitChoice choice = best_candidate(args, memory, works, sequences);
    if (threadIdx.x == 0) memory.choice = choice;
  }
  __syncthreads();  // the choice is made
  return memory.choice;
}

}  // namespace attnjit::kernel::serving
