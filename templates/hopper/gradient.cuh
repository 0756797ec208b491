// The gradients of the resident side, for one warpgroup and its 64 rows of each tile: dQ of a tile
// of queries, or dK and dV of a tile of keys. No other warpgroup adds to them, so the backward
// needs no atomics and repeats bit for bit.
//
// With keys resident the scores come out transposed, which makes them left operands as they are.
#pragma once

#include "epilogue/gradient_output.cuh"
#include "hopper/producer.cuh"
#include "loops/walk.cuh"
#include "scores/score_gradient.cuh"
#include "sm90/products.cuh"
#include "sm90/roles.cuh"
#include "sm90/turns.cuh"

namespace attnjit::kernel::hopper {

template <class Config>
class Gradient {
  static constexpr int kBlockN = Config::kBlockN;
  static constexpr bool kSumsRows = !Config::kQkGradient && !Config::kVoGradient;
  using QkRing = typename Storage<Config>::QkRing;
  using VoRing = typename Storage<Config>::VoRing;

 public:
  DEVICE Gradient(const GradientArguments& args, Storage<Config> storage, int warp)
      : args_(args),
        call_(args.mainloop.call),
        warp_(warp),
        product_turns_(warp / kGroupWarps),
        arithmetic_turns_(warp / kGroupWarps),
        resident_(storage.resident(warp / kGroupWarps)),
        qk_(storage.qk()),
        vo_(storage.vo()),
        bias_(storage.bias()),
        column_terms_(storage.terms()),
        patch_(storage.patch(warp)) {}

  DEVICE void run() {
    NO_UNROLL for (TileCursor<Config> cursor(args_.mainloop); cursor.valid(); cursor.advance()) {
      Walk<Config> walk(args_.mainloop, cursor.tile());
      take_tile(walk.place.for_warp(warp_));
      start_scores(qk_);
      start_weight_gradients();
      wait_for_products(walk);
      NO_UNROLL for (bool first = true;; first = false) {
        if (Config::kTileInRegisters ? first : walk.is_last()) resident_.release();
        take_block(walk, first);
        product_turns_.take();
        start_gradients(first);
        if (!walk.advance()) {
          product_turns_.pass();
          add_residue();
          wait_for_gradients<0>();
          break;
        }
        // Chaining leaves the tensor cores no gap. There are registers for one such product only.
        if constexpr (Config::kChained) {
          start_scores(Config::kQkGradient ? qk_.next() : qk_);
          add_residue();
          wait_for_gradients<1>();
        } else {
          add_residue();
          wait_for_gradients<0>();
          start_scores(qk_);
        }
        start_weight_gradients();
        product_turns_.pass();
        wait_for_products(walk);
      }
      store(cursor.tile());
    }
  }

 private:
  DEVICE void take_tile(const Place& warp) {
    if constexpr (!Config::kKeyRows) row_terms_ = {args_.mainloop.terms, warp};
    residue_ = {args_.mainloop, warp};
    resident_.wait();
    resident_qk_.take(resident_.tile().qk(), warp_);
    if constexpr (Config::kScoreGradient) resident_vo_.take(resident_.tile().vo(), warp_);
  }

  // Q K^T, or its transpose.
  DEVICE void start_scores(const QkRing& qk) {
    qk.wait();
    resident_qk_.multiply(products_.scores, resident_.tile().qk(), qk.tile());
    ptx::wgmma_commit();
  }

  // dO V^T, or its transpose.
  DEVICE void start_weight_gradients() {
    vo_.wait();
    if constexpr (Config::kScoreGradient) {
      resident_vo_.multiply(products_.weight_gradients, resident_.tile().vo(), vo_.tile());
      ptx::wgmma_commit();
    }
  }

  // Whatever does not depend on the products is done here, while they run.
  DEVICE void wait_for_products(const Walk<Config>& walk) {
    hidden_ = walk.mask.template judge<kBlockN>(walk.place.for_warp(warp_));
    if (Config::kDropout && walk.starts_head()) {
      dropout_ = {call_.dropout, walk.place.sequence.index, walk.place.head};
    }
    bias_.wait();
    column_terms_.wait();
    has_offsets_ = terms().has_offsets();
    ptx::wgmma_wait<0>();
    ptx::pin(products_.scores.values);
    if (Config::kScoreGradient) ptx::pin(products_.weight_gradients.values);
    if (!Config::kQkGradient) qk_.release();
    if (!Config::kVoGradient) vo_.release();
  }

  DEVICE void take_block(const Walk<Config>& walk, bool first) {
    const Place place = walk.place.for_warp(warp_);
    arithmetic_turns_.take();
    BlockGradient<kBlockN> block =
        differentiate<Config>(call_, place, walk.mask.with(hidden_), terms(), has_offsets_,
                              StagedBias<Config>{bias_.tile(), warp_}, dropout_, products_);
    if (Config::kVoGradient) pack(block.weights, weights_);
    if (Config::kQkGradient) pack(block.gradients, gradients_);
    arithmetic_turns_.pass();
    if (kSumsRows) {
      if (first) row_sums_[0] = row_sums_[1] = 0;
      block.gradients.add_rows_to(row_sums_);
    }
  }

  DEVICE auto terms() const {
    return terms_for<Config>(row_terms_, TermsOfColumns<kBlockN>(column_terms_.tile().address));
  }

  DEVICE static void pack(const Accumulator<kBlockN>& from, Operand<Config::kType, kBlockN>& to) {
    to.take(from);
    ptx::pin(to.steps);
  }

  // dV += P^T dO, and dK += dS^T Q or dQ += dS K.
  DEVICE void start_gradients(bool first) {
    if constexpr (Config::kVoGradient) accumulate(vo_gradient_, first, weights_, vo_.tile());
    if constexpr (Config::kQkGradient) accumulate(qk_gradient_, first, gradients_, qk_.tile());
    if (!kSumsRows) ptx::wgmma_commit();
  }

  // While the tensor cores have the same gradients.
  DEVICE void add_residue() {
    if (residue_.matters()) residue_.add(gradients_);
  }

  template <int kPending>
  DEVICE void wait_for_gradients() {
    ptx::wgmma_wait<kPending>();
    // A finished product shows that the reads which it depends on have landed.
    if (kSumsRows) finish_reads();
    column_terms_.release();
    bias_.release();
    if (Config::kVoGradient) {
      ptx::pin(vo_gradient_.values);
      vo_.release();
    }
    if (Config::kQkGradient) {
      ptx::pin(qk_gradient_.values);
      qk_.release();
    }
  }

  DEVICE void store(const Tile& tile) {
    const GradientOutput<Config> output(args_, tile, tile.row + warp_ * kWarpRows, patch_);
    if (Config::kQkGradient) output.store_qk(qk_gradient_, residue_);
    if (Config::kVoGradient) output.store_vo(vo_gradient_);
    if (kSumsRows) output.store_sums(row_sums_);
  }

  const GradientArguments& args_;
  const Call& call_;
  int warp_;  // among the consumers
  Turns<Storage<Config>::kGroups, Config::kPingPong == 1> product_turns_;
  Turns<Storage<Config>::kGroups, Config::kPingPong == 2> arithmetic_turns_;
  typename Storage<Config>::ResidentRing resident_;
  QkRing qk_;
  VoRing vo_;
  typename Storage<Config>::BiasRing bias_;
  typename Storage<Config>::TermsRing column_terms_;
  OutputPatch patch_;
  TermsOfRows row_terms_;
  bool has_offsets_;
  Verdicts<kBlockN> hidden_;
  DropoutStream dropout_;
  ResidentOperand<Config::kType, Config::kHeadSize, Config::kTileInRegisters> resident_qk_;
  ResidentOperand<Config::kType, Config::kValueSize, Config::kTileInRegisters> resident_vo_;
  ScoreProducts<kBlockN> products_ ANY_VALUE;
  Operand<Config::kType, kBlockN> weights_ ANY_VALUE;
  Operand<Config::kType, kBlockN> gradients_ ANY_VALUE;
  Accumulator<Config::kHeadSize> qk_gradient_ ANY_VALUE;
  Accumulator<Config::kValueSize> vo_gradient_ ANY_VALUE;
  Residue<Config, false> residue_;
  float row_sums_[kThreadRows];  // the gradient of a bias that all queries share
};

template <class Config>
DEVICE void gradient(const GradientArguments& args) {
  run_roles<Config>(
      args.mainloop, [&](auto storage, int warp) { load_walks(args.mainloop, storage, warp); },
      [&](auto storage, int warp) { Gradient<Config>(args, storage, warp).run(); });
}

}  // namespace attnjit::kernel::hopper
