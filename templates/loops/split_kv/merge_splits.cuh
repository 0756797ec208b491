// Split-KV's combine kernel: it finishes the rows whose keys were split. Few may have been, so each
// lane looks at a row of its own, and the warp then merges those that need it. Each slice of
// columns has blocks of its own.
#pragma once

#include "loops/split_kv/split_result.cuh"
#include "ptx/dependent_launch.cuh"

namespace attnjit::kernel {
namespace split_kv {

constexpr int kSplitsAtOnce = 18;

// Adds the splits from `first` on, as many as can be loaded at once. Each lane weighs one of them,
// and the next lane what was merged before.
DEVICE void add_splits(const DecodeArguments& args, const SplitRow& row, u32 first, int column,
                       SplitTotals& totals, HalfOutput& whole) {
  const auto slot = [&](u32 i) {
    return i == 0 ? row.first : row.second + (i - 1) * args.split_kv.step;
  };
  const HalfOutput* const second = half_output_in(args, slot(first + 1), column);
  const u32 stride = args.split_kv.step * u32(slot_floats(args.value_size) / kMergeColumns);
  const int count = min(row.splits - first, u32(kSplitsAtOnce));
  HalfOutput results[kSplitsAtOnce];
  UNROLL for (int i = 0; i < kSplitsAtOnce; ++i) {
    const HalfOutput* const stored =
        i == 0 ? half_output_in(args, slot(first), column) : second + (i - 1) * stride;
    if (i < count) results[i] = *stored;
  }
  SplitTotals own = lane() == kSplitsAtOnce ? totals : SplitTotals();
  if (lane() < count) own = *totals_in(args, slot(first + lane()));

  totals.row_max = warp_max(own.row_max);
  const float own_sum = own.sum_against(totals.row_max, args.call.scale);
  totals.sum = warp_sum(own_sum);
  const float weight = totals.weight_of(own_sum);
  HalfOutput next;
  next.add(__shfl_sync(kAllLanes, weight, kSplitsAtOnce), whole);
  UNROLL for (int i = 0; i < kSplitsAtOnce; ++i) {
    next.add(__shfl_sync(kAllLanes, weight, i), results[i]);
  }
  whole = next;
}

// A row without splits runs the same instructions, and writes nothing.
DEVICE void merge_row(const DecodeArguments& args, u32 index, int column, const SplitRow& row) {
  const u32 query = divide(index, args.heads);
  const u32 batch = divide(query, args.queries);
  const OutputRow to{int(batch), int(index - query * args.heads.value),
                     int(query - batch * args.queries.value), true, row.value_scale};
  SplitTotals totals;
  HalfOutput whole;
  NO_UNROLL for (u32 first = 0; first < max(row.splits, 1u); first += kSplitsAtOnce) {
    add_splits(args, row, first, min(column, args.value_size - kMergeColumns), totals, whole);
  }
  const bool writes = row.splits > 0 && column < args.value_size;
  const float factor = finish_totals(args, to, totals, writes && column == 0);
  char* const out = row_address<false>(args.out, to.batch, to.head, to.row);
  if (writes) finish_columns(args.type, out, column, factor, whole);
}

}  // namespace split_kv

template <class Config>
DEVICE void merge_splits(const DecodeArguments& args) {
  // This flag is written before the forward starts. One block still waits, so that this kernel's
  // end stands for the forward's too.
  if (args.only_if && *args.only_if == 0) {
    if (blockIdx.x == 0) ptx::wait_for_previous_kernel();
    return;
  }
  const u32 slices = merge_slices(args.value_size);
  const int column = (blockIdx.x % slices * kWarpSize + lane()) * kMergeColumns;
  const u32 warps = gridDim.x / slices * kMergeWarps;
  const u32 warp = blockIdx.x / slices * kMergeWarps + warp_index();
  const int rounds = (args.split_kv.count - 1) / (kWarpSize * warps) + 1;
  // A round without rows fetches the instructions while the forward still runs. A forward that has
  // a flag fills its multiprocessors, and so has ended by now.
  NO_UNROLL for (int round = args.only_if ? 0 : -1; round < rounds; ++round) {
    if (round == 0) ptx::wait_for_previous_kernel();
    const u32 index = (max(round, 0) * kWarpSize + lane()) * warps + warp;
    const bool exists = round >= 0 && index < args.split_kv.count;
    const SplitRow own = exists ? args.split_kv.rows[index] : SplitRow{};
    NO_UNROLL for (u32 pending = __ballot_sync(kAllLanes, own.splits > 0) | (round < 0);
                   pending != 0; pending &= pending - 1) {
      const int holder = __ffs(pending) - 1;
      const auto held = [holder](auto value) { return __shfl_sync(kAllLanes, value, holder); };
      split_kv::merge_row(
          args, held(index), column,
          {held(own.splits), held(own.first), held(own.second), held(own.value_scale)});
    }
  }
}

}  // namespace attnjit::kernel
