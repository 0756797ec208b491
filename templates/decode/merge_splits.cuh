// Finishes the rows whose keys were cut. Few may have been, so each lane looks at a row of its own,
// and the warp then merges those that need it.
#pragma once

#include "decode/parts.cuh"
#include "ptx/dependent_launch.cuh"

namespace attnjit::kernel {

DEVICE void merge_split_row(const DecodeArguments& args, u32 index, const SplitRow& row) {
  constexpr int kPartsAtOnce = 20;
  const u32 query = divide(index, args.heads);
  const u32 queries = args.call.sequences.queries;
  const decode::OutputRow to{int(query / queries), int(index - query * args.heads.value),
                             int(query % queries), true, row.value_scale};
  NO_UNROLL for (int column = lane() * decode::kPartColumns; column < args.value_size;
                 column += kWarpSize * decode::kPartColumns) {
    const auto load = [&](int i) {
      return decode::load_part(args, i == 0 ? row.first : row.second + (i - 1) * args.split.step,
                               column);
    };
    finish_row(args, args.type, to, column,
               decode::merge_parts<kPartsAtOnce>(row.parts, args.call.scale, load));
  }
}

template <class Config>
DEVICE void merge_splits(const DecodeArguments& args) {
  ptx::wait_for_previous_kernel();
  const u32 warps = gridDim.x * kMergeWarps;
  NO_UNROLL for (u32 first = blockIdx.x * kMergeWarps + warp_index(); first < args.split.count;
                 first += kWarpSize * warps) {
    const u32 index = first + lane() * warps;
    const SplitRow own = index < args.split.count ? args.split.rows[index] : SplitRow{};
    NO_UNROLL for (u32 split = __ballot_sync(kAllLanes, own.parts > 0); split != 0;
                   split &= split - 1) {
      const int holder = __ffs(split) - 1;
      const auto held = [holder](auto value) { return __shfl_sync(kAllLanes, value, holder); };
      merge_split_row(args, held(index),
                      {held(own.parts), held(own.first), held(own.second), held(own.value_scale)});
    }
  }
}

}  // namespace attnjit::kernel
