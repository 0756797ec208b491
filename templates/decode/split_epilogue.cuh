// The end of a split. Warps that shared a strip merge their results in the stage that they have
// just read. The block then finishes the rows if it had all their keys, and otherwise leaves its
// results in the workspace for merge_splits.cuh.
#pragma once

#include "decode/stage.cuh"
#include "decode/strip.cuh"
#include "loops/split_kv/split_result.cuh"
#include "ptx/memory.cuh"

namespace attnjit::kernel::decode {

using namespace split_kv;

// A strip of rows for each warp, laid over a stage.
template <class Config>
struct WarpResults {
  static constexpr int kTotals = Stage<Config>::kLayout.result_totals;
  static constexpr int kRowBytes = Stage<Config>::kLayout.result_bytes;

  u32 address;

  // Of the warp's strip, only so many rows exist.
  DEVICE void write(int warp, int rows, Accumulator<Config::kValueSize>& output,
                    const RowTotals& totals, const ScoreScale& scale) const {
    constexpr bool kIsShuffled = Config::kBytes != Bytes::none;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      if (rows <= r * kStripRows / kThreadRows) break;
      const u32 row = address + (warp * kStripRows + row_in_warp(r)) * kRowBytes;
      const float sum = quad_sum(totals.sum[r]);
      const float factor = 0.5f * ptx::reciprocal(totals.normaliser(r, sum));
      const auto half = [&](int j) { return sum == 0 ? 0 : factor * output.at(r, j); };
      UNROLL for (int j = 0; j < output.kOwnColumns; j += 2) {
        const int first = kIsShuffled ? j - j / 2 % 2 : j;
        const int column =
            kIsShuffled ? j / 4 * 16 + 4 * lane_in_quad() + j % 4 : column_in_warp(j);
        ptx::store_shared(row + column * 4, half(first), half(first + 1 + kIsShuffled));
      }
      if (lane_in_quad() == 0)
        ptx::store_shared(row + kTotals, totals.row_max[r], Softmax<Config>::unscaled(sum, scale));
    }
  }

  DEVICE SplitTotals totals(int row) const {
    SplitTotals totals;
    ptx::load_shared(totals.row_max, totals.sum, address + row * kRowBytes + kTotals);
    return totals;
  }

  DEVICE HalfOutput half_output(int row, int column) const {
    HalfOutput half_output;
    u32 words[kMergeColumns];
    ptx::load_shared(words, address + row * kRowBytes + column * 4);
    UNROLL for (int c = 0; c < kMergeColumns; ++c) half_output.values[c] =
        __uint_as_float(words[c]);
    return half_output;
  }
};

// One row, from the warps that shared its strip.
template <class Config>
class SharedRow {
  static constexpr int kWarps = Config::kBlockM / kStripRows;

 public:
  DEVICE SharedRow(const WarpResults<Config>& results, int row, int log2_strips,
                   const ScoreScale& scale)
      : results_(results), row_(row), log2_strips_(log2_strips) {
    SplitTotals own[kWarps];
    UNROLL for (int i = 0; i < kWarps; ++i) {
      if (i < kWarps >> log2_strips) own[i] = results.totals(row_of(i));
      totals.row_max = fmaxf(totals.row_max, own[i].row_max);
    }
    UNROLL for (int i = 0; i < kWarps; ++i) {
      weights_[i] = own[i].sum_against(totals.row_max, scale);
      totals.sum += weights_[i];
    }
    UNROLL for (float& weight : weights_) weight = totals.weight_of(weight);
  }

  DEVICE HalfOutput half_output(int column) const {
    HalfOutput own[kWarps];
    UNROLL for (int i = 0; i < kWarps; ++i) {
      if (i < kWarps >> log2_strips_) own[i] = results_.half_output(row_of(i), column);
    }
    HalfOutput whole;
    UNROLL for (int i = 0; i < kWarps; ++i) whole.add(weights_[i], own[i]);
    return whole;
  }

  SplitTotals totals;

 private:
  DEVICE int row_of(int sharer) const { return (sharer * kStripRows << log2_strips_) + row_; }

  WarpResults<Config> results_;
  int row_;
  int log2_strips_;
  float weights_[kWarps];
};

// The slot for this split's result of a row, and if that is the row's first, the slot of the
// second.
struct Slots {
  u32 own;
  u32 second;
};

DEVICE Slots slots_of(const DecodeArguments& args, const Split& split, int row, const PackedRow& at,
                      u32 index) {
  const DecodeGrid& grid = args.grid;
  if (grid.split_mode == SplitMode::stream_k) {
    // A share has at most two partial tiles: it may start in the middle of one, and end in the
    // middle of another.
    const u32 continued = 2 * blockIdx.x * grid.room + row;
    return {continued + (split.index == 0 ? grid.room : 0), continued + args.split_kv.step};
  }
  const u32 first = grid.split_mode == SplitMode::fixed_count
                        ? index * grid.room
                        : (split.sequence.index * args.heads.value + at.head) * grid.room +
                              at.query * split.count;
  return {first + split.index, first + 1};
}

template <class Config>
DEVICE void finish_split(const DecodeArguments& args, const Split& split, int log2_strips,
                         const WarpResults<Config>& results) {
  const Sequence& sequence = split.sequence;
  // Each of a row's threads works out the merge's weights, so a row has many threads only where
  // they would otherwise idle.
  const int log2_threads = min(max(__clz(split.rows - 1) - __clz(Config::kThreads - 1), 3), 5);
  const int first_column = (threadIdx.x & ((1 << log2_threads) - 1)) * kMergeColumns;
  NO_UNROLL for (int row = threadIdx.x >> log2_threads; row < split.rows;
                 row += Config::kThreads >> log2_threads) {
    const PackedRow at = packed_row(args.call, split.key_head, split.first_row + row);
    const OutputRow to{
        sequence.batch, at.head, sequence.queries.start + at.query, sequence.queries.count > 0,
        Config::kBytes == Bytes::none ? 1 : scale_of(args.value_scales, args, sequence, at.head)};
    const SharedRow<Config> shared(results, row, log2_strips, args.call.scale);
    const auto for_each_chunk = [&](auto action) {
      NO_UNROLL for (int column = first_column; column < Config::kValueSize;
                     column += kMergeColumns << log2_threads) {
        action(column, shared.half_output(column));
      }
    };

    const u32 index = (to.batch * args.queries.value + to.row) * args.heads.value + to.head;
    const Slots slots = slots_of(args, split, row, at, index);
    if (split.count > 1) {
      if (first_column == 0) *totals_in(args, slots.own) = shared.totals;
      for_each_chunk([&](int column, const HalfOutput& partial) {
        *half_output_in(args, slots.own, column) = partial;
      });
    } else {
      const float factor = finish_totals(args, to, shared.totals, first_column == 0);
      char* const out = row_address<false>(args.out, to.batch, to.head, to.row);
      for_each_chunk([&](int column, const HalfOutput& whole) {
        finish_columns(kResultType<Config>, out, column, factor, whole);
      });
    }
    if (args.split_kv.rows && split.index == 0 && first_column == 0) {
      args.split_kv.rows[index] = {split.count > 1 ? split.count : 0, slots.own, slots.second,
                                   to.value_scale};
    }
  }
}

}  // namespace attnjit::kernel::decode
