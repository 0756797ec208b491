// The end of a split. A block finishes the rows if it had all their keys, and otherwise leaves its
// results in the workspace for the merge.
#pragma once

#include "decode/split_scheduler.cuh"
#include "loops/split_kv/packed_rows.cuh"
#include "loops/split_kv/split_result.cuh"

namespace attnjit::kernel::decode {

using namespace split_kv;

// The slot for this split's result of a row, and if that is the row's first, the slot of the
// second.
struct Slots {
  u32 own;
  u32 second;
};

template <class Config>
DEVICE Slots slots_of(const DecodeArguments& args, const Split& split, int row, u32 index) {
  const DecodeGrid& grid = args.grid;
  if (grid.split_mode != SplitMode::stream_k)
    return {index * grid.room + split.index, index * grid.room + 1};
  // A share has at most two partial tiles: it may start in the middle of one, and end in the middle
  // of another.
  const u32 continued =
      2 * blockIdx.x * grid.room + (Config::kRowParallel ? grid.first_long_slot : 0) + row;
  return {continued + (split.index == 0 ? grid.room : 0), continued + args.split_kv.step};
}

// `for_each_chunk(action)` calls action(column, half output) for this thread's columns of a tile's
// row. One of the row's threads must be its first.
template <class Config, class ForEachChunk>
DEVICE void finish_row(const DecodeArguments& args, const Split& split, int row,
                       const SplitTotals& totals, bool is_first, ForEachChunk for_each_chunk) {
  constexpr bool kHasOneScale = Config::kBytes != Bytes::none && !Config::kTokenScales;
  const Sequence& sequence = split.sequence;
  const PackedRow at = packed_row(args.call, split.key_head, split.first_row + row);
  const OutputRow to{sequence.batch, at.head, sequence.queries.start + at.query,
                     sequence.queries.count > 0,
                     kHasOneScale ? scale_of(args.value_scales, args, sequence, at.head) : 1};
  const u32 index = (to.batch * args.queries.value + to.row) * args.heads.value + to.head;
  const Slots slots = slots_of<Config>(args, split, row, index);
  if (!Config::kInvariant && split.count > 1) {
    if (is_first) *totals_in(args, slots.own) = totals;
    for_each_chunk([&](int column, const HalfOutput& partial) {
      *half_output_in(args, slots.own, column) = partial;
    });
  } else {
    const float factor = finish_totals(args, to, totals, is_first);
    char* const out = row_address<false>(args.out, to.batch, to.head, to.row);
    for_each_chunk([&](int column, const HalfOutput& whole) {
      finish_columns(kResultType<Config>, out, column, factor, whole);
    });
  }
  if (args.split_kv.rows && split.index == 0 && is_first) {
    args.split_kv.rows[index] = {split.count > 1 ? split.count : 0, slots.own, slots.second,
                                 to.value_scale};
  }
}

}  // namespace attnjit::kernel::decode
