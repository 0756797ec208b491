// The backward for sums that are too wide for one warpgroup. The formulas are those of
// gradient.cuh, and wide_products.cuh divides the products. The leader works out each score's
// slope, which is its weight times its derivative, and passes it on in f32. The follower then has
//
//   dS = slope * (dP - delta).
//
// Warps of the same rows hold the same scores, so each waits only for its counterpart. In dq and
// dk, the follower passes dS back. In dv, the leader passes P alone. In dkv:
//
//   leader    | S of j | slopes of j | dV of j; S of j+1 | slopes of j+1      |
//   follower  |        | dP of j     | dS of j           | dK of j; dP of j+1 |
//
// The schedule's ping_pong makes them take turns at the first products (1) or at both kinds (2). In
// dv it delays P, as in wide_forward.cuh. In dq and dk, a chained leader takes no turns. It runs
// ahead instead, and starts the next S before it waits for dS.
#pragma once

#include "epilogue/gradient_output.cuh"
#include "hopper/wide_producer.cuh"
#include "hopper/wide_products.cuh"
#include "scores/score_gradient.cuh"
#include "sm90/ping_pong.cuh"

namespace attnjit::kernel::hopper {

template <class Config, bool kLeads>
class WideGradient {
  using Storage = WideStorage<Config>;
  using Products = WideProducts<Config, kLeads>;
  static constexpr int kBlockN = Config::kBlockN;
  static constexpr bool kSumsBoth = Storage::kSizes.sums_both;
  static constexpr bool kMakesFactors = kSumsBoth || kLeads != Config::kScoreGradient;
  // Each then writes only once it has the other's answer to what it wrote before, and so need not
  // wait for a release.
  static constexpr bool kAnswers = Config::kScoreGradient && !kSumsBoth;
  static constexpr bool kRunsAhead = kLeads && kAnswers && Config::kChained;
  static constexpr bool kPassesLate = kLeads && !Config::kScoreGradient && Config::kPingPong != 0;
  static constexpr int kTurns =
      kSumsBoth || (kAnswers && !Config::kChained) ? Config::kPingPong : 0;

 public:
  DEVICE WideGradient(const GradientArguments& args, Storage storage, int warp)
      : args_(args),
        call_(args.mainloop.call),
        warp_(warp % sm90::kGroupWarps),
        ping_pong_(kLeads ? 0 : 1),
        tiles_(storage.queue()),
        passed_slopes_(storage.slopes(warp_)),
        passed_factors_(storage.factors(warp_)),
        column_terms_(storage.terms()),
        buffer_(storage.epilogue_buffer(warp)),
        products_(storage) {}

  DEVICE void run() {
    NO_UNROLL for (tiles_.wait(); tiles_.tile().exists(); tiles_.wait()) {
      BlockIterator<Config> iterator = tiles_.tile().blocks(args_.mainloop);
      acquire_tile(iterator.place.for_warp(warp_));
      products_.start_first();
      wait_for_first(iterator);
      NO_UNROLL for (bool first = true;; first = false) {
        if (iterator.is_last()) products_.release_tile();
        if constexpr (kLeads) {
          weigh_block(iterator);
        } else if constexpr (Config::kScoreGradient) {
          differentiate_block(iterator);
        }
        if (!add_block_and_start_next(iterator, first)) break;
        wait_for_first(iterator);
      }
      products_.keep_alive();
      store(tiles_.tile().tile(args_.mainloop));
      tiles_.release();
    }
  }

 private:
  // Returns false after the tile's last block. Each path has its own wait, or ptxas serialises all.
  DEVICE bool add_block_and_start_next(BlockIterator<Config>& iterator, bool first) {
    if (!kRunsAhead) start_sum(first);
    if (!iterator.advance()) {
      if (kRunsAhead) start_sum(first);
      if (kTurns == 2) ping_pong_.pass_turn();
      if (kPassesLate) passed_factors_.hand_over_if(true);
      wait_for_sum();
      return false;
    }
    if (!Config::kChained) wait_for_sum();
    if (kTurns == 1) ping_pong_.wait_for_turn();
    products_.start_first();
    ping_pong_.pass_turn();
    if (kPassesLate) passed_factors_.hand_over_if(true);
    if (kRunsAhead) start_sum(first);
    if (Config::kChained) wait_for_sum<!kRunsAhead>();
    return true;
  }

  DEVICE void acquire_tile(const Place& warp) {
    if constexpr (!Config::kKeyRows) row_terms_ = {args_.mainloop.terms, warp};
    residue_ = {args_.mainloop, warp};
    products_.acquire_tile(warp_);
  }

  // Whatever does not depend on the product is done here, while it runs.
  DEVICE void wait_for_first(const BlockIterator<Config>& iterator) {
    if (!Products::kHasFirst) return;
    if (kLeads) mask_bits_ = iterator.mask_bits(warp_);
    if (Config::kDropout && iterator.starts_head())
      dropout_ = dropout_stream<Config>(call_, iterator.place);
    column_terms_.wait();
    if (kLeads) has_offsets_ = terms().has_offsets();
    products_.wait_for_first();
  }

  DEVICE void weigh_block(const BlockIterator<Config>& iterator) {
    const BlockGradient<kBlockN> block = weights_and_slopes<Config>(
        call_, iterator.place.for_warp(warp_), iterator.mask.with(mask_bits_), terms(),
        has_offsets_, dropout_, products_.first);
    if constexpr (Config::kScoreGradient) {
      if (!kAnswers) passed_slopes_.wait_until_empty();
      passed_slopes_.tile().write(block.gradients);
      passed_slopes_.hand_over_if(true);
    }
    if constexpr (kMakesFactors) set_factors(block.weights);
  }

  DEVICE void differentiate_block(const BlockIterator<Config>& iterator) {
    Accumulator<kBlockN> gradients =
        excesses<Config>(call_, iterator.place.for_warp(warp_), terms(), dropout_, products_.first);
    passed_slopes_.wait();
    Accumulator<kBlockN> slopes;
    passed_slopes_.tile().read(slopes);
    UNROLL for (int i = 0; i < gradients.kValues; ++i) gradients.values[i] *= slopes.values[i];
    set_factors(gradients);
    move_on(passed_slopes_);
  }

  // For the reader of what the other warpgroup passed.
  template <class Ring>
  DEVICE static void move_on(Ring& passed) {
    if (kAnswers) return passed.advance();
    sm90::finish_reads();
    passed.release();
  }

  DEVICE auto terms() const {
    return terms_for<Config>(row_terms_, TermsOfColumns<kBlockN>(column_terms_.tile().address));
  }

  DEVICE void set_factors(const Accumulator<kBlockN>& from) {
    products_.factors.convert(from);
    ptx::pin(products_.factors.steps);
    if constexpr (!kSumsBoth) {
      if (!kAnswers) passed_factors_.wait_until_empty();
      passed_factors_.tile().write(products_.factors);
      if (!kPassesLate) passed_factors_.hand_over_if(true);
    }
  }

  DEVICE void start_sum(bool first) {
    products_.acquire_summed();
    if constexpr (!kMakesFactors) {
      passed_factors_.wait();
      passed_factors_.tile().read(products_.factors);
      move_on(passed_factors_);
    }
    if (kTurns == 2) ping_pong_.wait_for_turn();
    products_.start_sum(first);
  }

  template <bool kHasStartedFirst = false>
  DEVICE void wait_for_sum() {
    if (residue_.matters()) residue_.add(products_.factors);
    products_.template wait_for_sum<kHasStartedFirst>();
    // A finished product shows that the reads which it depends on have landed.
    if (Products::kHasFirst) column_terms_.release();
  }

  DEVICE void store(const Tile& tile) {
    const GradientOutput<Config> output(args_, tile, tile.row + warp_ * kStripRows, buffer_);
    if constexpr (Products::kSumsQk) {
      output.store_qk(products_.sums, residue_, Products::kFirstSum);
    } else {
      output.store_vo(products_.sums, Products::kFirstSum);
    }
  }

  const GradientArguments& args_;
  const Call& call_;
  int warp_;  // in its warpgroup
  sm90::PingPongBarrier<2, kTurns != 0> ping_pong_;
  typename Storage::TileQueue tiles_;
  typename Storage::SlopeRing passed_slopes_;
  typename Storage::FactorRing passed_factors_;
  typename Storage::TermsRing column_terms_;
  EpilogueBuffer buffer_;
  TermsOfRows row_terms_;
  bool has_offsets_;
  MaskBits<kBlockN> mask_bits_;
  DropoutStream dropout_;
  Products products_;
  Residue<Config, false> residue_;
};

template <class Config>
DEVICE void wide_gradient(const GradientArguments& args) {
  run_wide_roles<Config, WideGradient>(args);
}

}  // namespace attnjit::kernel::hopper
