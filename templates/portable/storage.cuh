// The shared memory of a kernel whose matrices fit it whole: an epilogue buffer for each warp, the
// resident tile, the stages of the blocks that stream past, and what paired warps swap.
#pragma once

#include "epilogue/store.cuh"
#include "loops/block_iterator.cuh"
#include "warp_mma/stream.cuh"
#include "warp_mma/tile.cuh"

namespace attnjit::kernel::portable {

template <class Config>
struct Stage {
  static constexpr bool kKeyRows = Config::kKeyRows;
  using Qk = warp_mma::SharedTile<Config, Config::kBlockN, Config::kHeadSize>;
  using Vo = warp_mma::SharedTile<Config, Config::kBlockN, Config::kValueSize>;
  // Its rows are queries, whichever side is resident.
  using Bias = warp_mma::SharedTile<Config, kKeyRows ? Config::kBlockN : Config::kBlockM,
                                    !Config::kStagedBias ? 0
                                    : kKeyRows           ? Config::kBlockM
                                                         : Config::kBlockN>;
  static constexpr int kBytes =
      Qk::kBytes + Vo::kBytes + Bias::kBytes + warp_mma::TermsTile<Config>::kBytes;

  u32 address;

  DEVICE Qk qk() const { return {address}; }
  DEVICE Vo vo() const { return {address + Qk::kBytes}; }
  DEVICE Bias bias() const { return {vo().address + Vo::kBytes}; }
  DEVICE warp_mma::TermsTile<Config> terms() const { return {bias().address + Bias::kBytes}; }

  // All but the terms.
  DEVICE void load(const MainloopArguments& mainloop, const Place& place) const {
    const Source from = source_of(mainloop.call, place, !kKeyRows, place.column);
    qk().load(mainloop.streamed_qk.view, from);
    vo().load(mainloop.streamed_vo.view, from);
    if constexpr (Config::kStagedBias) {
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
      block.read_left(pairs, strip * kWarpRows, column / kStepDepth + step);
    }
  }
};

// A warp's resident rows of one matrix, read from shared memory or held in registers.
template <class Config, class Matrix>
DEVICE auto own_rows(const Matrix& tile, int warp) {
  const Matrix rows = tile.from_row(warp * Config::kStrips * kWarpRows);
  if constexpr (Config::kTileInRegisters && Matrix::kSteps > 0) {
    struct {
      u32 held[Config::kStrips][Matrix::kSteps][4];

      DEVICE void read_left(u32 (&words)[4], int row, int step) const {
        UNROLL for (int i = 0; i < 4; ++i) words[i] = held[row / kWarpRows][step][i];
      }
    } copy;
    UNROLL for (int s = 0; s < Config::kStrips; ++s) {
      UNROLL for (int step = 0; step < Matrix::kSteps; ++step) {
        rows.read_left(copy.held[s][step], s * kWarpRows, step);
      }
    }
    return copy;
  } else {
    return rows;
  }
}

template <class Config>
struct Storage {
  using Qk = warp_mma::SharedTile<Config, Config::kBlockM, Config::kHeadSize>;
  using Vo = warp_mma::SharedTile<Config, Config::kBlockM,
                                  Config::kScoreGradient ? Config::kValueSize : 0>;

  static constexpr int kResident =
      Config::kOutputPatches ? Config::kThreads / kWarpSize * EpilogueBuffer::kBytes : 0;
  static constexpr int kStages = kResident + Qk::kBytes + Vo::kBytes;
  static constexpr int kSwapSpace = kStages + Config::kStages * Stage<Config>::kBytes;
  static constexpr int kBytes =
      kSwapSpace + (Config::kPaired ? 2 * Config::kBlockM * Config::kBlockN : 0);

  u32 base = ptx::dynamic_shared_memory();

  DEVICE EpilogueBuffer epilogue_buffer(int warp) const {
    return EpilogueBuffer(base + warp * EpilogueBuffer::kBytes);
  }
  DEVICE Qk qk() const { return {base + kResident}; }
  DEVICE Vo vo() const { return {base + kResident + Qk::kBytes}; }
  DEVICE u32 swap_space() const { return base + kSwapSpace; }

  DEVICE void load_tile(const MainloopArguments& mainloop, const Place& place) const {
    const Source from = source_of(mainloop.call, place, Config::kKeyRows, place.row);
    qk().load(mainloop.resident_qk.view, from);
    vo().load(mainloop.resident_vo.view, from);
  }

  // Starts to load a tile, and returns the stream of the blocks that it meets.
  DEVICE auto start(const MainloopArguments& mainloop,
                    const BlockIterator<Config>& iterator) const {
    static_assert(kBytes == Config::kSharedBytes,
                  "the generator sizes the launch from its own count");
    if (Config::kScoreGradient) ptx::wait_for_copies<0>();  // the zeros below have landed
    __syncthreads();  // everybody has finished with the tile before
    load_tile(mainloop, iterator.place);
    if (Config::kTileInRegisters) ptx::commit_copies();
    const auto stream = warp_mma::stream_of<Config::kStages, Stage<Config>::kBytes>(
        base + kStages, [&mainloop, ahead = iterator, more = true](u32 address) mutable {
          // Past the last block, the backward copies zeros. Without a branch, its copies can mix
          // with its products.
          if (!Config::kScoreGradient && !more) return;
          Place place = ahead.place;
          if (!more) place.sequence.queries.count = place.sequence.keys.count = 0;
          const Stage<Config> stage{address};
          stage.terms().load(mainloop.terms, place);
          stage.load(mainloop, place);
          more = ahead.advance();
        });
    if (Config::kTileInRegisters) {
      ptx::wait_for_copies<Config::kStages - 1>();
      __syncthreads();  // the tile has landed, and warps may take their rows
    }
    return stream;
  }
};

}  // namespace attnjit::kernel::portable
