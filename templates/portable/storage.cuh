// What lies in the shared memory of a kernel whose matrices fit it whole, and how it is copied
// there. layout.h says where.
#pragma once

#include "epilogue/store.cuh"
#include "indexing/slabs.cuh"
#include "loops/block_iterator.cuh"
#include "portable/layout.h"
#include "scores/score_changes.cuh"
#include "warp_mma/stream.cuh"
#include "warp_mma/tile.cuh"

namespace attnjit::kernel::portable {

template <class Config>
constexpr Sizes sizes_of() {
  return {.element_bytes = bytes_of(Config::kType),
          .head_size = kHalvesInHead<Config>,
          .value_size = Config::kValueSize,
          .value_slab_rows = Config::kEightBit ? kValueSlabRows<Config> : 0,
          .block_m = Config::kBlockM,
          .block_n = Config::kBlockN,
          .stages = Config::kStages,
          .epilogue_buffers = Config::kEpilogueBuffers ? Config::kThreads / kWarpSize : 0,
          .key_rows = Config::kKeyRows,
          .score_gradient = Config::kScoreGradient,
          .staged_bias = Config::kStagedBias,
          .swapped_factors = Config::kSliced ? 2 : Config::kPaired,
          .crossed = Config::kCrossed,
          .fused = Config::kFused};
}

template <class Config>
struct Stage {
  static constexpr StageLayout kLayout = layout_of(sizes_of<Config>()).stage;
  static constexpr bool kKeyRows = Config::kKeyRows;
  using Qk = warp_mma::SharedTile<Config, Config::kBlockN, kHalvesInHead<Config>>;
  using Vo =
      warp_mma::SharedTile<Config, Config::kEightBit ? kValueSlabRows<Config> : Config::kBlockN,
                           Config::kEightBit ? kSlabKeys / 2 : Config::kValueSize>;
  // Its rows are queries, whichever side is resident.
  using Bias = warp_mma::SharedTile<Config, kKeyRows ? Config::kBlockN : Config::kBlockM,
                                    !Config::kStagedBias ? 0
                                    : kKeyRows           ? Config::kBlockM
                                                         : Config::kBlockN>;

  u32 address;

  DEVICE Qk qk() const { return {address}; }
  DEVICE Vo vo() const { return {address + kLayout.vo}; }
  DEVICE Bias bias() const { return {address + kLayout.bias}; }
  DEVICE warp_mma::TermsTile<Config> terms() const { return {address + kLayout.terms}; }
  DEVICE Vo out() const { return {address + kLayout.out}; }

  // All but the terms and the output.
  DEVICE void load(const MainloopArguments& mainloop, const Place& place,
                   bool with_bias = true) const {
    if constexpr (Config::kEightBit) {
      qk().load(mainloop.streamed_qk.view, slab_of(mainloop.call, place, kSlabKeys));
      vo().load(mainloop.streamed_vo.view, slab_of(mainloop.call, place, kValueSlabRows<Config>));
      return;
    }
    const Source from = source_of(mainloop.call, place, !kKeyRows, place.column);
    qk().load(mainloop.streamed_qk.view, from);
    vo().load(mainloop.streamed_vo.view, from);
    if constexpr (Config::kStagedBias) {
      if (!with_bias) return;
      bias().template load_chunks<false>(
          mainloop.staged_bias.view,
          source_of(mainloop.call, place, false, kKeyRows ? place.column : place.row),
          kKeyRows ? place.row : place.column, place.sequence.keys.count);
    }
  }
};

// A strip's part of a stage's bias, from a column of the block on, in the order of its scores.
template <class Config>
struct StagedBias {
  typename Stage<Config>::Bias block;
  int strip;
  int column = 0;

  DEVICE void read(u32 (&pairs)[4], int step) const {
    if constexpr (!Config::kStagedBias) {
    } else if constexpr (Config::kKeyRows) {
      block.read_left_transposed(pairs, column + step * kStepDepth, strip);
    } else {
      block.read_left(pairs, strip * kStripRows, column / kStepDepth + step);
    }
  }
};

// A warp's resident rows of one matrix, read from shared memory or held in registers.
template <class Config, class Matrix>
DEVICE auto own_rows(const Matrix& tile, int warp) {
  const Matrix rows = tile.from_row(warp * Config::kStrips * kStripRows);
  if constexpr (Config::kTileInRegisters && Matrix::kSteps > 0) {
    struct {
      u32 held[Config::kStrips][Matrix::kSteps][4];

      DEVICE void read_left(u32 (&words)[4], int row, int step) const {
        UNROLL for (int i = 0; i < 4; ++i) words[i] = held[row / kStripRows][step][i];
      }
    } copy;
    UNROLL for (int s = 0; s < Config::kStrips; ++s) {
      UNROLL for (int step = 0; step < Matrix::kSteps; ++step) {
        rows.read_left(copy.held[s][step], s * kStripRows, step);
      }
    }
    return copy;
  } else {
    return rows;
  }
}

template <class Config>
struct Storage {
  using Qk = warp_mma::SharedTile<Config, Config::kBlockM, kHalvesInHead<Config>>;
  using Vo = warp_mma::SharedTile<Config, Config::kBlockM,
                                  Config::kScoreGradient ? Config::kValueSize : 0>;
  using Gradients = warp_mma::SharedTile<Config, Config::kBlockM, Config::kBlockN>;

  static constexpr Layout kLayout = layout_of(sizes_of<Config>());
  static_assert(kLayout.bytes == Config::kSharedBytes, "the launch must have the same layout");

  u32 base = ptx::dynamic_shared_memory();

  DEVICE EpilogueBuffer epilogue_buffer(int warp) const {
    return EpilogueBuffer(base + warp * EpilogueBuffer::kBytes);
  }
  DEVICE Qk qk() const { return {base + kLayout.resident_qk}; }
  DEVICE Vo vo() const { return {base + kLayout.resident_vo}; }
  DEVICE u32 swap_space() const { return base + kLayout.swap_space; }
  DEVICE u32 crossing_space() const { return base + kLayout.crossing_space; }
  DEVICE Gradients gradients() const { return {base + kLayout.gradients}; }

  template <class Load>
  DEVICE auto stream(Load load) const {
    return warp_mma::stream_of<Config::kStages, kLayout.stage.bytes>(base + kLayout.stages, load);
  }

  DEVICE void load_tile(const MainloopArguments& mainloop, const Place& place) const {
    const Source from = source_of(mainloop.call, place, Config::kKeyRows, place.row);
    // Queries in e4m3 are the caller's own, whose rows are not padded.
    constexpr bool kIsE4m3 = Config::kEightBit && !Config::kInt8Scores;
    qk().load(mainloop.resident_qk.view, from, 0,
              kIsE4m3 ? Config::kHeadSize / 2 : kHalvesInHead<Config>);
    vo().load(mainloop.resident_vo.view, from);
  }

  // Starts to load a tile, and returns the stream of the blocks that it meets.
  DEVICE auto start(const MainloopArguments& mainloop,
                    const BlockIterator<Config>& iterator) const {
    if (Config::kScoreGradient) ptx::wait_for_copies<0>();  // the zeros below have landed
    __syncthreads();  // everybody has finished with the tile before
    load_tile(mainloop, iterator.place);
    if (Config::kTileInRegisters) ptx::commit_copies();
    const auto blocks = stream([&mainloop, ahead = iterator, more = true](u32 address) mutable {
      // Past the last block, the backward copies zeros. Without a branch, its copies can mix
      // with its products.
      if (!Config::kScoreGradient && !more) return;
      Place place = ahead.place;
      if (!more) place.sequence.queries.count = place.sequence.keys.count = 0;
      const Stage<Config> stage{address};
      stage.terms().load(mainloop.terms, place);
      stage.load(mainloop, place, adds_bias<Config>(ahead.mask));
      more = ahead.advance();
    });
    if (Config::kTileInRegisters) {
      ptx::wait_for_copies<Config::kStages - 1>();
      __syncthreads();  // the tile has landed, and warps may take their rows
    }
    return blocks;
  }
};

}  // namespace attnjit::kernel::portable
