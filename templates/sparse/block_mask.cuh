// All that hides scores from a tile: the band, and any sparse mask. The latter follows the tile's
// runs from block to block. Blocks lie at multiples of their width, whatever the runs' bounds.
#pragma once

#include "functions/place.cuh"
#include "mask.cuh"
#include "sparse/runs.cuh"

namespace attnjit::kernel {

template <class Config, bool kSparse = Config::kSparse>
class BlockMask : public Mask<Config> {
 public:
  DEVICE BlockMask(const Pipeline& pipeline, const Sequence& sequence)
      : Mask<Config>(pipeline.call.band, sequence, Config::kKeyRows) {}

  DEVICE bool go_to(const Place& /*block*/) { return true; }
};

template <class Config>
class BlockMask<Config, true> : public Mask<Config> {
  static constexpr int kBlockN = Config::kBlockN;
  static constexpr u32 kAllStripsFull = (1u << Config::kBlockM / kWarpRows) - 1;

 public:
  DEVICE BlockMask(const Pipeline& pipeline, const Sequence& sequence)
      : Mask<Config>(pipeline.call.band, sequence, Config::kKeyRows), pipeline_(&pipeline) {}

  DEVICE static int block_at(int column) { return u32(column) / kBlockN * kBlockN; }

  struct Ends {
    int first_block;
    int last_block;
  };

  DEVICE Ends go_to_end(const Place& tile) {
    const TileRuns runs = tile_runs(tile);
    run_ = runs.last;
    return {block_at(runs.first_column), enter_before(0x7fffffff)};
  }

  // Goes from the block at this column to the one before it that shows anything, which must exist.
  DEVICE int go_back(int column) {
    if (column - kBlockN >= begin_) {
      is_plain_ = is_full_;
      return column - kBlockN;
    }
    run_ -= begin_ >= column;
    return enter_before(column);
  }

  // Goes to any block, and returns whether a run reaches into it.
  DEVICE bool go_to(const Place& block) {
    const TileRuns runs = tile_runs(block);
    run_ = runs.last - runs.count;
    NO_UNROLL for (u32 high = runs.last; run_ < high;) {
      const u32 middle = high - (high - run_) / 2;
      run_at(middle).begin < block.column + kBlockN ? run_ = middle : high = middle - 1;
    }
    return enter_before(block.column + kBlockN) == block.column;
  }

  // No block is skipped between this column and the present block.
  DEVICE int run_start() const { return block_at(begin_); }

  DEVICE bool shows_all(const Place& place, int rows, int columns) const {
    return is_plain_ && Mask<Config>::shows_all(place, rows, columns);
  }

  template <int kColumns, class Hide>
  DEVICE void for_each_hidden(const Place& warp, Hide hide) const {
    Mask<Config>::template for_each_hidden<kColumns>(warp, hide);
    if (is_plain_) return;
    const Steps steps = steps_at(warp);
    constexpr int kOwnColumns = Accumulator<kColumns>::kOwnColumns;
    constexpr u32 kAllSteps = (1u << kColumns / kStepDepth) - 1;
    if ((steps.shown & kAllSteps) != kAllSteps) {
      UNROLL for (int j = 0; j < kOwnColumns; ++j) {
        UNROLL for (int r = 0; r < kThreadRows; ++r) hide(r, j, !(steps.shown & 1u << j / 4));
      }
    }
    if constexpr (Config::kMaskFunction) {
      if ((steps.partial & kAllSteps) == 0) return;
      // Worked out ahead of the main loop, what depends on the rows would take its registers.
      const FunctionPlace<Config> at(pipeline_->call, warp, ptx::lane_read_afresh());
      UNROLL for (int j = 0; j < kOwnColumns; ++j) {
        const bool is_partial = steps.partial & 1u << j / 4;
        UNROLL for (int r = 0; r < kThreadRows; ++r) hide(r, j, !at.shows(r, j) && is_partial);
      }
    }
  }

 private:
  // A bit for each 16 of a warp's columns.
  struct Steps {
    u32 shown = 0;
    u32 partial = 0;
  };

  DEVICE const Run& run_at(u32 index) const { return pipeline_->runs.runs[index]; }

  DEVICE TileRuns tile_runs(const Place& tile) const {
    return runs_of(pipeline_->runs, pipeline_->call.sequences, tile, Config::kKeyRows,
                   Config::kBlockM);
  }

  DEVICE int enter_before(int limit) {
    Run run = run_at(run_);
    NO_UNROLL while (run.begin >= limit) run = run_at(--run_);
    const int column = block_at(max(min(run.end, limit), 1) - 1);
    begin_ = run.begin;
    is_full_ = run.strips == kAllStripsFull;
    is_plain_ = is_full_ && run.begin <= column && column + kBlockN <= run.end;
    return column;
  }

  DEVICE Steps steps_at(const Place& warp) const {
    const u32 strip = u32(warp.row) % Config::kBlockM / kWarpRows;
    Steps steps;
    NO_UNROLL for (u32 index = run_;; --index) {
      const Run run = run_at(index);
      const u32 covered =
          bits_between((run.begin - warp.column) >> 4, (run.end - warp.column) >> 4);
      if (run.strips >> strip & 1) steps.shown |= covered;
      if (run.strips >> strip >> kPartialShift & 1) steps.partial |= covered;
      if (run.begin <= warp.column) return steps;
    }
  }

  const Pipeline* pipeline_;
  u32 run_;  // the last that begins before the block's end
  int begin_;
  bool is_full_;   // whether that run shows every strip without the function
  bool is_plain_;  // and covers the block too
};

}  // namespace attnjit::kernel
