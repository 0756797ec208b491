// The products Q K^T and dO V^T at any head size: both sides stream past, a few columns at a time.
#pragma once

#include "loops/block_iterator.cuh"
#include "portable/layout.h"
#include "portable/warp_share.cuh"
#include "scores/score_gradient.cuh"
#include "warp_mma/stream.cuh"
#include "warp_mma/tile.cuh"

namespace attnjit::kernel::portable {

template <class Config>
constexpr ChunkedLayout chunked_layout() {
  constexpr bool kIsForward = !Config::kScoreGradient && !Config::kVoGradient;
  // The gradients of a bias or a tensor take dS alone, and multiply it by nothing.
  constexpr bool kSumsSlices = kIsForward || Config::kQkGradient || Config::kVoGradient;
  return chunked_layout_of({.element_bytes = bytes_of(Config::kType),
                            .chunk_columns = Config::kChunkColumns,
                            .slice_columns = Config::kSliceColumns,
                            .block_m = Config::kBlockM,
                            .block_n = Config::kBlockN,
                            .stages = Config::kStages,
                            .span = kSumsSlices ? Config::kSpan : 0,
                            .key_rows = Config::kKeyRows,
                            .paired = Config::kPaired,
                            .is_forward = kIsForward});
}

// The stages' stream, of chunks or of slices.
template <class Config, class Load>
DEVICE auto chunked_stream(Load load) {
  return warp_mma::stream_of<Config::kStages, chunked_layout<Config>().stage_bytes>(
      ptx::dynamic_shared_memory(), load);
}

template <class Config>
struct ChunkStage {
  using Rows = warp_mma::SharedTile<Config, Config::kBlockM, Config::kChunkColumns>;
  using Block = warp_mma::SharedTile<Config, Config::kBlockN, Config::kChunkColumns>;
  static constexpr ChunkedLayout kLayout = chunked_layout<Config>();
  static_assert(kLayout.bytes == Config::kSharedBytes, "the launch must have the same layout");

  u32 address;

  DEVICE Rows rows() const { return {address}; }
  DEVICE Block block() const { return {address + kLayout.stage_block}; }
  DEVICE warp_mma::TermsTile<Config> terms() const { return {address + kLayout.stage_terms}; }
};

template <class Config>
class ChunkedProducts {
  static constexpr int kStrips = Config::kStrips;
  static constexpr int kColumns = WarpShare<Config>::kColumns;
  static constexpr int kWidth = Config::kChunkColumns;
  static constexpr int kQkChunks = round_up(Config::kHeadSize, kWidth) / kWidth;
  static constexpr int kVoChunks =
      Config::kScoreGradient ? round_up(Config::kValueSize, kWidth) / kWidth : 0;

 public:
  // The stream for so many blocks, from this place's towards the first.
  DEVICE static auto start(const MainloopArguments& mainloop, const Place& first, int blocks) {
    __syncthreads();  // everybody has finished with the stream before
    return chunked_stream<Config>(
        [&mainloop, place = first, blocks, chunk = 0](u32 address) mutable {
          if (blocks == 0) return;
          const ChunkStage<Config> stage{address};
          const auto load = [&](const MappedTensor& rows, const MappedTensor& block, int index,
                                int size) {
            const Call& call = mainloop.call;
            stage.rows().load(rows.view, source_of(call, place, Config::kKeyRows, place.row),
                              index * kWidth, size);
            stage.block().load(block.view, source_of(call, place, !Config::kKeyRows, place.column),
                               index * kWidth, size);
          };
          if (kVoChunks == 0 || chunk < kQkChunks) {
            load(mainloop.resident_qk, mainloop.streamed_qk, chunk, Config::kHeadSize);
          } else {
            load(mainloop.resident_vo, mainloop.streamed_vo, chunk - kQkChunks, Config::kValueSize);
          }
          if (++chunk < kQkChunks + kVoChunks) return;
          stage.terms().load(mainloop.terms, place);
          chunk = 0;
          place.column -= Config::kBlockN;
          --blocks;
        });
  }

  // Those of the stream's next block.
  template <class Chunks>
  DEVICE ChunkedProducts(Chunks& chunks, WarpShare<Config> share) : share_(share) {
    const auto sum = [&](auto& sums, int count) {
      NO_UNROLL for (int chunk = 0; chunk < count; ++chunk) {
        last_ = {chunks.acquire()};
        if (!Config::kLateLoads) chunks.refill();
        const auto rows = last_.rows().from_row(share.first_strip() * kStripRows);
        const auto block = last_.block().from_row(share.first_column());
        if constexpr (Config::kType == Element::f32) {
          // Tensor cores round towards zero, which would bias a long sum.
          Accumulator<kColumns> part[kStrips] = {};
          warp_mma::multiply<Config>(part, rows, block);
          UNROLL for (int s = 0; s < kStrips; ++s) sums[s].add(part[s]);
        } else {
          warp_mma::multiply<Config>(sums, rows, block);
        }
        if (Config::kLateLoads) chunks.refill();
      }
    };
    sum(scores, kQkChunks);
    sum(weight_gradients_, kVoChunks);
  }

  // For this warp's strip s of the block at this place.
  DEVICE BlockGradient<kColumns> gradient(const MainloopArguments& mainloop, const Place& block,
                                          const BlockMask<Config>& mask, int s) const {
    const Place place = share_.place_of(block, s);
    const auto terms = terms_for<Config>(
        Config::kKeyRows ? TermsOfRows() : TermsOfRows(mainloop.terms, place),
        TermsOfColumns<kColumns>(last_.terms().address + share_.first_column() * sizeof(RowTerms)));
    return differentiate<Config>(mainloop.call, place, mask, terms, terms.has_offsets(),
                                 NoStagedBias(), dropout_stream<Config>(mainloop.call, place),
                                 ScoreProducts<kColumns>{scores[s], weight_gradients_[s]});
  }

  Accumulator<kColumns> scores[kStrips] = {};

 private:
  Accumulator<kColumns> weight_gradients_[kStrips] = {};
  WarpShare<Config> share_;
  ChunkStage<Config> last_;
};

// Calls action(iterator, products) for each block that a tile meets.
template <class Config, class Action>
DEVICE void for_each_block_products(const MainloopArguments& mainloop, const Tile& tile,
                                    Action action) {
  BlockIterator<Config> iterator(mainloop, tile);
  NO_UNROLL for (bool more = true; more;) {
    const int blocks = iterator.adjacent_blocks();
    auto chunks = ChunkedProducts<Config>::start(mainloop, iterator.place, blocks);
    NO_UNROLL for (int block = 0; block < blocks; ++block, more = iterator.advance()) {
      ChunkedProducts<Config> products(chunks, WarpShare<Config>());
      action(iterator, products);
    }
  }
}

}  // namespace attnjit::kernel::portable
