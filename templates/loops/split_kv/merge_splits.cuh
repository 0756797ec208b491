// Split-KV's combine kernel: it finishes the rows whose keys were split. Few may have been, so each
// lane looks at a row of its own, and the warp then merges those that need it. Each slice of
// columns has blocks of its own.
#pragma once

#include "loops/split_kv/split_result.cuh"
#include "ptx/dependent_launch.cuh"

namespace attnjit::kernel {
namespace split_kv {

// A small batch has few rows with many splits, and a warp takes one such row at a time. A large one
// has many rows with few splits, and a *quarter* of a warp takes each. Which way a row goes depends
// on its own splits alone, and so do its bits.
constexpr int kSplitsAtOnce = 18;
constexpr int kFewSplits = 6;
constexpr int kQuarters = 4;
constexpr int kQuarterLanes = kWarpSize / kQuarters;

DEVICE u32 slot_of(const DecodeArguments& args, const SplitRow& row, u32 split) {
  return split == 0 ? row.first : row.second + (split - 1) * args.split_kv.step;
}

DEVICE OutputRow output_row(const DecodeArguments& args, u32 index, const SplitRow& row) {
  const u32 query = divide(index, args.heads);
  const u32 batch = divide(query, args.queries);
  return {int(batch), int(index - query * args.heads.value),
          int(query - batch * args.queries.value), true, row.value_scale};
}

// Adds the splits from `first` on, as many as can be loaded at once. Each lane weighs one of them,
// and the next lane what was merged before.
DEVICE void add_splits(const DecodeArguments& args, const SplitRow& row, u32 first, int column,
                       SplitTotals& totals, HalfOutput& whole) {
  const auto slot = [&](u32 i) { return slot_of(args, row, i); };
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

// In both of these, a row without splits runs the same instructions, and writes nothing.
DEVICE void merge_many(const DecodeArguments& args, u32 index, int slice, const SplitRow& row) {
  const int column = (slice * kWarpSize + lane()) * kMergeColumns;
  const OutputRow to = output_row(args, index, row);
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

DEVICE void merge_few(const DecodeArguments& args, u32 index, int slice, const SplitRow& row) {
  const auto column = [&](int chunk) {
    return (slice * kWarpSize + chunk * kQuarterLanes + lane() % kQuarterLanes) * kMergeColumns;
  };
  const u32 chunks = u32(args.value_size) / kMergeColumns;
  SplitTotals own[kFewSplits];
  HalfOutput results[kFewSplits][kQuarters];
  UNROLL for (int i = 0; i < kFewSplits; ++i) {
    const HalfOutput* const first = half_output_in(args, slot_of(args, row, i), 0);
    if (u32(i) >= row.splits) continue;
    own[i] = *reinterpret_cast<const SplitTotals*>(first + chunks);
    UNROLL for (int c = 0; c < kQuarters; ++c) {
      results[i][c] = first[min(u32(column(c)) / kMergeColumns, chunks - 1)];
    }
  }
  float weights[kFewSplits];
  const SplitTotals totals = merge_totals(own, args.call.scale, weights);
  const OutputRow to = output_row(args, index, row);
  const float factor = finish_totals(args, to, totals, row.splits > 0 && column(0) == 0);
  char* const out = row_address<false>(args.out, to.batch, to.head, to.row);
  UNROLL for (int chunk = 0; chunk < kQuarters; ++chunk) {
    HalfOutput whole;
    UNROLL for (int i = 0; i < kFewSplits; ++i) whole.add(weights[i], results[i][chunk]);
    if (row.splits > 0 && column(chunk) < args.value_size)
      finish_columns(args.type, out, column(chunk), factor, whole);
  }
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
  const int slice = blockIdx.x % slices;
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
    const auto merge_first_of = [&](u32 holders, auto merge) {
      const int holder = max(__ffs(holders) - 1, 0);
      const auto held = [holder](auto value) { return __shfl_sync(kAllLanes, value, holder); };
      const u32 splits = held(own.splits);
      merge(args, held(index), slice,
            {holders != 0 ? splits : 0, held(own.first), held(own.second), held(own.value_scale)});
    };
    const bool expects_few =
        args.split_kv.count > warps || args.grid.usual_splits <= split_kv::kFewSplits;
    const u32 all = __ballot_sync(kAllLanes, own.splits > 0);
    const u32 many = __ballot_sync(kAllLanes, own.splits > split_kv::kFewSplits);
    NO_UNROLL for (u32 pending = round < 0 ? u32(!expects_few) : many; pending != 0;
                   pending &= pending - 1) {
      merge_first_of(pending, split_kv::merge_many);
    }
    NO_UNROLL for (u32 pending = round < 0 ? u32(expects_few) : all & ~many; pending != 0;) {
      u32 for_quarter = 0;
      UNROLL for (int i = 0; i < split_kv::kQuarters; ++i, pending &= pending - 1) {
        if (i == lane() / split_kv::kQuarterLanes) for_quarter = pending;
      }
      merge_first_of(for_quarter, split_kv::merge_few);
    }
  }
}

}  // namespace attnjit::kernel
