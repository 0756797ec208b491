// The portable JVP and double backward. tangents/ has their formulas. Each warp owns one strip of
// 16 rows, since a block's four products leave no registers for a second.
//
//   cp.async   |         | block j+1 in flight                 |         | block j+2 ...
//   each warp  | barrier | S, S', dP, dP' | the factors | sums | barrier | S ...
//
// As in gradient.cuh, the loop runs once for each side, so results repeat bit for bit.
#pragma once

#include "loops/bias_tiles.cuh"
#include "loops/block_iterator.cuh"
#include "portable/tangent_layout.h"
#include "tangents/strip.cuh"
#include "warp_mma/stream.cuh"
#include "warp_mma/tile.cuh"

namespace attnjit::kernel::portable {

template <class Config>
class TangentStorage {
  static constexpr TangentLayout kLayout = tangent_layout_of(tangent_sizes<Config>());
  static_assert(kLayout.bytes == Config::kSharedBytes, "the launch must have the same layout");

  template <int kRows, int kColumns>
  using Matrix = warp_mma::SharedTile<Config, kRows, kColumns>;

 public:
  using Resident =
      TangentSide<Config, Matrix<Config::kBlockM, Config::kHeadSize>,
                  Matrix<Config::kBlockM, Config::kScoreGradient ? Config::kValueSize : 0>,
                  kLayout.tile, true>;
  using Block = TangentSide<Config, Matrix<Config::kBlockN, Config::kHeadSize>,
                            Matrix<Config::kBlockN, Config::kValueSize>, kLayout.block, false>;

  DEVICE TangentStorage(const MainloopArguments& mainloop, const TangentInputs& tangents)
      : mainloop_(mainloop), tangents_(tangents) {}

  DEVICE EpilogueBuffer epilogue_buffer(int warp) const {
    return EpilogueBuffer(base_ + warp * EpilogueBuffer::kBytes);
  }

  // Starts to load a tile, and returns the stream of its blocks. `next(place)` moves on to another,
  // if there is one.
  template <class Next>
  DEVICE auto start(const Place& first, Next next) const {
    __syncthreads();  // everybody has finished with the tile before
    load(resident(), source_of(mainloop_.call, first, Config::kKeyRows, first.row));
    return warp_mma::stream_of<Config::kStages, Block::kBytes>(
        base_ + kLayout.stages, [*this, place = first, next, more = true](u32 address) mutable {
          if (!more) return;
          const Block block{address};
          load(block, source_of(mainloop_.call, place, !Config::kKeyRows, place.column));
          warp_mma::TermsTile<Config>{block.terms()}.load(mainloop_.terms, place);
          warp_mma::TermsTile<Config>{block.term_tangents()}.load(tangents_.terms, place);
          more = next(place);
        });
  }

  DEVICE TangentProducts<Config::kBlockN> products(int warp, const Block& block) const {
    TangentProducts<Config::kBlockN> all{};
    const Resident tile = resident();
    all.template compute<Config>(tile, block, [&](auto& result, auto rows, auto other, bool) {
      Accumulator<Config::kBlockN> strips[1] = {result};
      warp_mma::multiply<Config>(strips, rows.from_row(warp * kStripRows), other);
      result = strips[0];
    });
    return all;
  }

 private:
  DEVICE Resident resident() const { return {base_ + kLayout.resident}; }

  template <class Side>
  DEVICE void load(const Side& side, const Source& from) const {
    side.for_each_matrix(mainloop_, tangents_, [&](auto matrix, const MappedTensor& tensor) {
      matrix.load(tensor.view, from);
    });
  }

  const MainloopArguments& mainloop_;
  const TangentInputs& tangents_;
  u32 base_ = ptx::dynamic_shared_memory();
};

template <class Config>
DEVICE void tangents(const TangentArguments& args) {
  const MainloopArguments& mainloop = args.side.mainloop;
  const TangentStorage<Config> storage(mainloop, args.tangents);
  const int warp = warp_index();
  const auto accumulate = []<int kColumns>(Accumulator<kColumns>& sums, const auto& factor,
                                           auto block, bool) {
    Accumulator<kColumns> strips[1] = {sums};
    const typename TangentFactors<Config>::Factor factors[1] = {factor};
    warp_mma::accumulate<Config>(strips, factors, block);
    sums = strips[0];
  };

  NO_UNROLL for (TileScheduler<Config> scheduler(mainloop); scheduler.valid();
                 scheduler.advance()) {
    BlockIterator<Config> iterator(mainloop, scheduler.tile());
    auto blocks = storage.start(iterator.place, [ahead = iterator](Place& place) mutable {
      const bool more = ahead.advance();
      place = ahead.place;
      return more;
    });
    auto strip = tangent_strip<Config>(args, iterator.place.for_warp(warp));
    TangentSums<Config> sums{};
    NO_UNROLL for (bool more = true; more; more = iterator.advance()) {
      const typename TangentStorage<Config>::Block block{blocks.acquire()};
      blocks.refill();
      TangentFactors<Config> factors;
      strip.differentiate(iterator.place.for_warp(warp), iterator.mask, iterator.starts_head(),
                          block, storage.products(warp, block), factors);
      sums.add(factors, block, accumulate);
    }
    const Tile tile = scheduler.tile();
    strip.store(tile, tile.row + warp * kStripRows, sums, storage.epilogue_buffer(warp));
  }
}

// A tile of the result stays in registers while every batch entry and head that share it pass. Only
// other blocks of the grid hide a visit's loads.
template <class Config>
DEVICE void bias_tangents(const TangentBiasArguments& args) {
  const MainloopArguments& mainloop = args.bias.mainloop;
  const Call& call = mainloop.call;
  const TangentStorage<Config> storage(mainloop, args.tangents);
  const int warp = warp_index();
  for_each_bias_tile<Config>(args.bias, [&](const BiasTile& tile) {
    Accumulator<Config::kBlockN> sums{};
    for_each_visit<Config>(args.bias, tile, [&](const Place& visit, const BlockMask<Config>& mask) {
      auto blocks = storage.start(visit, [](Place&) { return false; });
      const Place place = visit.for_warp(warp);
      const TermsOfRows terms(mainloop.terms, place);
      const TermsOfRows term_tangents(args.tangents.terms, place);
      const auto products = storage.products(warp, {blocks.acquire()});
      sums.add(differentiate_twice<Config>(
                   call, place, terms, term_tangents, dropout_stream<Config>(call, place),
                   {call, args.tangents.bias, place, mask, terms, terms.has_offsets(), products},
                   products)
                   .gradient_tangents);
    });
    store_bias_gradient<Config>(args.bias, tile.part, tile.place.for_warp(warp), sums);
  });
}

}  // namespace attnjit::kernel::portable
