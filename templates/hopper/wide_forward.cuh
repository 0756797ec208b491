// The forward for values that are too wide for one warpgroup. The formulas are those of
// forward.cuh, and wide_products.cuh divides the output. Each warp of the leader passes its weights
// to the follower's warp of the same rows, with the factors by which the output must shrink. It
// does so only once it has started the next scores, so that the follower's product runs under its
// softmax:
//
//   leader    | S_j | softmax of S_j | P_j V_j; S_j+1 | softmax of S_j+1 |
//   follower  |     | P_j-1 V_j-1    |                | P_j V_j          |
#pragma once

#include "epilogue/output.cuh"
#include "hopper/wide_producer.cuh"
#include "hopper/wide_products.cuh"
#include "scores/dropout.cuh"
#include "scores/score_changes.cuh"

namespace attnjit::kernel::hopper {

template <class Config, bool kLeads>
class WideForward {
  using Products = WideProducts<Config, kLeads>;
  static constexpr int kShrinkChunk = Config::kBlockN / kStepDepth;  // after the weights

 public:
  DEVICE WideForward(const ForwardArguments& args, WideStorage<Config> storage, int warp)
      : args_(args),
        call_(args.mainloop.call),
        warp_(warp % sm90::kGroupWarps),
        tiles_(storage.queue()),
        passed_(storage.factors(warp_)),
        buffer_(storage.epilogue_buffer(warp)),
        products_(storage) {}

  DEVICE void run() {
    NO_UNROLL for (tiles_.wait(); tiles_.tile().exists(); tiles_.wait()) {
      BlockIterator<Config> iterator = tiles_.tile().blocks(args_.mainloop);
      products_.acquire_tile(warp_);
      RowTotals totals;
      if constexpr (kLeads) {
        totals = lead(iterator);
      } else {
        totals = follow(iterator);
      }
      const Tile tile = tiles_.tile().tile(args_.mainloop);
      store_output<Config>(args_, tile, tile.row + warp_ * kStripRows, products_.sums, totals,
                           buffer_, Products::kFirstSum);
      tiles_.release();
    }
  }

 private:
  DEVICE RowTotals lead(BlockIterator<Config>& iterator) {
    const DropoutStream dropout = dropout_stream<Config>(call_, iterator.place);
    Softmax<Config> softmax(call_.scale);
    softmax.clear();
    products_.start_first();
    wait_for_scores(iterator);
    NO_UNROLL for (bool first = true;; first = false) {
      if (iterator.is_last()) products_.release_tile();
      const Place place = iterator.place.for_warp(warp_);
      finish_scores(iterator, place);
      DeferredShrink shrink;
      softmax.update(products_.first, products_.factors, shrink,
                     dropper<Config>(call_, dropout, place));
      passed_.wait_until_empty();
      passed_.tile().write(products_.factors);
      passed_.tile().write(shrink, kShrinkChunk);
      if (!Config::kPingPong) passed_.hand_over_if(true);
      add_block(shrink, first);
      if (!iterator.advance()) break;
      if (!Config::kChained) products_.wait_for_sum();
      products_.start_first();
      if (Config::kPingPong) passed_.hand_over_if(true);
      if (Config::kChained) products_.wait_for_sum();
      wait_for_scores(iterator);
    }
    if (Config::kPingPong) passed_.hand_over_if(true);
    products_.wait_for_sum();
    products_.keep_alive();
    const RowTotals totals = softmax.totals();
    passed_.wait_until_empty();
    passed_.tile().write(totals);
    passed_.hand_over_if(true);
    return totals;
  }

  DEVICE void wait_for_scores(const BlockIterator<Config>& iterator) {
    mask_bits_ = iterator.mask_bits(warp_);
    products_.wait_for_first();
  }

  DEVICE void finish_scores(const BlockIterator<Config>& iterator, const Place& place) {
    auto& scores = products_.first;
    if (const float sign = call_.scale.sign; !Config::kChangesScores && sign != 1)
      scores.scale_rows({sign, sign});
    Accumulator<Config::kBlockN> unused_derivatives;
    change_scores<Config>(call_, place, iterator.mask, NoStagedBias{}, scores, unused_derivatives);
    apply(iterator.mask.with(mask_bits_), scores, place, -infinity());
  }

  DEVICE RowTotals follow(BlockIterator<Config>& iterator) {
    NO_UNROLL for (bool first = true, more = true; more; first = false) {
      passed_.wait();
      passed_.tile().read(products_.factors);
      DeferredShrink shrink;
      passed_.tile().read(shrink, kShrinkChunk);
      sm90::finish_reads();
      passed_.release();
      add_block(shrink, first);
      more = iterator.advance();
      products_.wait_for_sum();
    }
    passed_.wait();
    RowTotals totals;
    passed_.tile().read(totals);
    sm90::finish_reads();
    passed_.release();
    return totals;
  }

  // Starts output = output * shrink + weights V.
  DEVICE void add_block(const DeferredShrink& shrink, bool first) {
    if (!first && shrink.matters()) products_.sums.scale_rows(shrink.rows);
    products_.acquire_summed();
    products_.start_sum(first);
  }

  const ForwardArguments& args_;
  const Call& call_;
  int warp_;  // in its warpgroup
  typename WideStorage<Config>::TileQueue tiles_;
  typename WideStorage<Config>::FactorRing passed_;
  EpilogueBuffer buffer_;
  MaskBits<Config::kBlockN> mask_bits_;
  Products products_;
};

template <class Config>
DEVICE void wide_forward(const ForwardArguments& args) {
  run_wide_roles<Config, WideForward>(args);
}

}  // namespace attnjit::kernel::hopper
