// The loop for few rows. A tile has as many strips of 16 rows as it needs, and the warps that this
// leaves over divide each stage's keys. For one strip and two warps:
//
//   cp.async  | the stages ahead, on into the next split ...
//   warp 0    | barrier | block 0 | barrier | block 2 | ... | barrier | merge, store |
//   warp 1    | barrier | block 1 | barrier | block 3 | ... | barrier | merge, store |
//
// Warps that shared a strip merge their results as splits do, in the stage that they have just
// read.
#pragma once

#include "decode/split_epilogue.cuh"
#include "decode/stage_loader.cuh"
#include "decode/strip.cuh"
#include "decode/strip_sums.cuh"

namespace attnjit::kernel::decode {

// A strip of rows for each warp, laid over a stage.
template <class Config>
struct WarpResults {
  static constexpr int kTotals = kLayout<Config>.result_totals;
  static constexpr int kRowBytes = kLayout<Config>.result_bytes;

  u32 address;

  // Of the warp's strip, only so many rows exist.
  DEVICE void write(int warp, int rows, StripSums<Config>& sums, bool is_broken) const {
    constexpr bool kIsShuffled = kMultipliesBytes<Config>;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      if (rows <= r * kStripRows / kThreadRows) break;
      const u32 row = address + (warp * kStripRows + row_in_warp(r)) * kRowBytes;
      const RowResult result = sums.result(r, is_broken);
      const auto half = [&](int j) { return result.half_of(sums.output().at(r, j)); };
      UNROLL for (int j = 0; j < StripSums<Config>::Output::kOwnColumns; j += 2) {
        const int first = kIsShuffled ? j - j / 2 % 2 : j;
        const int column =
            kIsShuffled ? j / 4 * 16 + 4 * lane_in_quad() + j % 4 : column_in_warp(j);
        ptx::store_shared(row + column * 4, half(first), half(first + 1 + kIsShuffled));
      }
      if (lane_in_quad() == 0)
        ptx::store_shared(row + kTotals, result.totals.row_max, result.totals.sum);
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
  static constexpr int kWarps = kSizes<Config>.warps();

 public:
  DEVICE SharedRow(const WarpResults<Config>& results, int row, int log2_strips,
                   const ScoreScale& scale)
      : results_(results), row_(row), log2_strips_(log2_strips) {
    SplitTotals own[kWarps];
    UNROLL for (int i = 0; i < kWarps; ++i) {
      if (i < kWarps >> log2_strips) own[i] = results.totals(row_of(i));
    }
    totals = merge_totals(own, scale, weights_);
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

template <class Config>
class KeyParallel {
  static constexpr int kWarps = kSizes<Config>.warps();

 public:
  DEVICE KeyParallel(int warp, const Split& split)
      : split_(split), warp_(warp), log2_strips_(32 - __clz((split.rows - 1) / kStripRows)) {}

  DEVICE int strip() const { return warp_ & ((1 << log2_strips_) - 1); }
  DEVICE static int member() { return 0; }

  // One NaN reaches the whole row in the merge, so the warps of a strip divide a search for
  // faults.
  DEVICE int searcher() const { return (warp_ >> log2_strips_) * kWarpSize + lane(); }
  DEVICE int searchers() const { return Config::kThreads >> log2_strips_; }

  DEVICE void run(const DecodeArguments& args, Stages<Config>& stages, const Strip<Config>& own,
                  bool is_broken) const {
    const int own_rows = split_.rows - strip() * kStripRows;
    StripSums<Config> sums(args.call.scale);
    u32 stage;
    int first_key = split_.keys.begin;
    // As a `for`, this gives other machine code; behind NO_UNROLL, clang-format misreads a `do`.
#pragma unroll 1
    do {
      const int first_block = warp_ >> log2_strips_;
      const int own_key = first_key + first_block * Config::kBlockN;
      Accumulator<Config::kBlockN> addends{};
      if (own_rows > 0 && own_key < split_.keys.end) addends = own.addends(own_key);
      stage = stages.acquire();
      if (!Config::kLateLoads) stages.refill();
      NO_UNROLL for (int index = first_block; own_rows > 0 && index < kWarps;
                     index += kWarps >> log2_strips_) {
        const int key = first_key + index * Config::kBlockN;
        if (key >= split_.keys.end) continue;
        if (index != first_block) addends = own.addends(key);
        const Block<Config> block(stage, index);
        Accumulator<Config::kBlockN> scores = own.multiply(block.keys());
        own.to_scores(scores, addends, block, key);
        sums.add(scores, block, block.values());
      }
      if (Config::kLateLoads) stages.refill();
      first_key += kStageKeys<Config>;
    } while (first_key < split_.keys.end);

    const WarpResults<Config> results{stage};
    __syncthreads();  // everybody has read the stage
    results.write(warp_, own_rows, sums, is_broken);
    __syncthreads();  // every warp's result is there
    merge(args, results);
  }

 private:
  DEVICE void merge(const DecodeArguments& args, const WarpResults<Config>& results) const {
    // Each of a row's threads works out the merge's weights, so a row has many threads only where
    // they would otherwise idle.
    const int log2_threads = min(max(__clz(split_.rows - 1) - __clz(Config::kThreads - 1), 3), 5);
    const int first_column = (threadIdx.x & ((1 << log2_threads) - 1)) * kMergeColumns;
    NO_UNROLL for (int row = threadIdx.x >> log2_threads; row < split_.rows;
                   row += Config::kThreads >> log2_threads) {
      const SharedRow<Config> shared(results, row, log2_strips_, args.call.scale);
      finish_row<Config>(args, split_, row, shared.totals, first_column == 0, [&](auto action) {
        NO_UNROLL for (int column = first_column; column < Config::kValueSize;
                       column += kMergeColumns << log2_threads) {
          action(column, shared.half_output(column));
        }
      });
    }
  }

  const Split& split_;
  int warp_;
  int log2_strips_;
};

}  // namespace attnjit::kernel::decode
