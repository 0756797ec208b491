// The Hopper backward, for the gradients of the resident side. A consumer warpgroup owns 64 rows of
// a tile. For each block that streams past, with c the scale and delta from helpers/row_terms.cuh:
//
//   S  = Q K^T               P  = exp(c S - LSE)
//   dP = dO V^T              dS = P * (dP - delta)
//   queries resident:  dQ += c dS K
//   keys resident:     dV += P^T dO,  dK += c dS^T Q;  or, for a bias of one row, the sums of dS
//
// With keys resident, S and dP are computed transposed, so P^T and dS^T are left operands as they
// lie in registers. The schedule's ping_pong makes warpgroups take turns at the products (1) or at
// the arithmetic (2):
//
//   producer     | TMA loads of both sides, the bias and the row terms ...
//   warpgroup 0  | sums of j-1; S, dP of j | P, dS of j              | sums of j; S, dP of j+1 |
//   warpgroup 1  | P, dS of j-1            | sums of j-1; S, dP of j | P, dS of j              |
//
// The arithmetic and the roles are FlashAttention-3's. But that keeps keys resident in one kernel
// of five products, and adds every block's dQ to an fp32 copy in global memory. Here this loop runs
// once for each side, which takes seven products. No two warpgroups then add to one row, so there
// are no atomics, and results repeat bit for bit.
#pragma once

#include "epilogue/gradient_output.cuh"
#include "hopper/producer.cuh"
#include "loops/block_iterator.cuh"
#include "scores/score_gradient.cuh"
#include "sm90/ping_pong.cuh"
#include "sm90/products.cuh"
#include "sm90/roles.cuh"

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
        product_ping_pong_(warp / sm90::kGroupWarps),
        arithmetic_ping_pong_(warp / sm90::kGroupWarps),
        tiles_(storage.queue()),
        resident_(storage.resident(warp / sm90::kGroupWarps)),
        qk_(storage.qk()),
        vo_(storage.vo()),
        bias_(storage.bias()),
        column_terms_(storage.terms()),
        buffer_(storage.epilogue_buffer(warp)) {}

  DEVICE void run() {
    NO_UNROLL for (tiles_.wait(); tiles_.tile().exists(); tiles_.wait()) {
      BlockIterator<Config> iterator = tiles_.tile().blocks(args_.mainloop);
      acquire_tile(iterator.place.for_warp(warp_));
      start_scores(qk_);
      start_weight_gradients();
      wait_for_products(iterator);
      NO_UNROLL for (bool first = true;; first = false) {
        if (Config::kTileInRegisters ? first : iterator.is_last()) resident_.release();
        differentiate_block(iterator, first);
        product_ping_pong_.wait_for_turn();
        start_gradients(first);
        if (!iterator.advance()) {
          product_ping_pong_.pass_turn();
          add_residue();
          wait_for_gradients<0>(iterator);
          break;
        }
        // Chaining leaves the tensor cores no gap. There are registers for one such product only.
        if constexpr (Config::kChained) {
          start_scores(Config::kQkGradient ? qk_.next() : qk_);
          add_residue();
          wait_for_gradients<1>(iterator);
        } else {
          add_residue();
          wait_for_gradients<0>(iterator);
          start_scores(qk_);
        }
        start_weight_gradients();
        product_ping_pong_.pass_turn();
        wait_for_products(iterator);
      }
      store(tiles_.tile().tile(args_.mainloop));
      tiles_.release();
    }
  }

 private:
  DEVICE void acquire_tile(const Place& warp) {
    if constexpr (!Config::kKeyRows) row_terms_ = {args_.mainloop.terms, warp};
    residue_ = {args_.mainloop, warp};
    resident_.wait();
    resident_qk_.load_registers(resident_.tile().qk(), warp_);
    if constexpr (Config::kScoreGradient) resident_vo_.load_registers(resident_.tile().vo(), warp_);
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
  DEVICE void wait_for_products(const BlockIterator<Config>& iterator) {
    mask_bits_ = iterator.mask.template evaluate_mask<kBlockN>(iterator.place.for_warp(warp_));
    if (Config::kDropout && iterator.starts_head()) {
      dropout_ = {call_.dropout, iterator.place.sequence.index, iterator.place.head};
    }
    if (adds_bias<Config>(iterator.mask)) bias_.wait();
    column_terms_.wait();
    has_offsets_ = terms().has_offsets();
    ptx::wgmma_wait<0>();
    ptx::pin(products_.scores.values);
    if (Config::kScoreGradient) ptx::pin(products_.weight_gradients.values);
    if (!Config::kQkGradient) qk_.release();
    if (!Config::kVoGradient) vo_.release();
  }

  DEVICE void differentiate_block(const BlockIterator<Config>& iterator, bool first) {
    const Place place = iterator.place.for_warp(warp_);
    arithmetic_ping_pong_.wait_for_turn();
    BlockGradient<kBlockN> block =
        differentiate<Config>(call_, place, iterator.mask.with(mask_bits_), terms(), has_offsets_,
                              StagedBias<Config>{bias_.tile(), warp_}, dropout_, products_);
    if (Config::kVoGradient) pack(block.weights, weights_);
    if (Config::kQkGradient) pack(block.gradients, gradients_);
    arithmetic_ping_pong_.pass_turn(Config::kKeyRows ? 0 : most_gradients());
    if (kSumsRows) {
      if (first) row_sums_[0] = row_sums_[1] = 0;
      block.gradients.add_rows_to(row_sums_);
    }
  }

  // A word that needs three quarters of the block's dS. A turn that ends much sooner lets both
  // warpgroups do their arithmetic at once, and the tensor cores then wait for both.
  DEVICE u32 most_gradients() const {
    u32 bits = 0;
    UNROLL for (int i = 0; i < 3 * gradients_.kSteps; ++i) bits |= gradients_.steps[i / 4][i % 4];
    return bits;
  }

  DEVICE auto terms() const {
    return terms_for<Config>(row_terms_, TermsOfColumns<kBlockN>(column_terms_.tile().address));
  }

  DEVICE static void pack(const Accumulator<kBlockN>& from, Operand<Config::kType, kBlockN>& to) {
    to.convert(from);
    ptx::pin(to.steps);
  }

  // dV += P^T dO, and dK += dS^T Q or dQ += dS K.
  DEVICE void start_gradients(bool first) {
    if constexpr (Config::kVoGradient) sm90::accumulate(vo_gradient_, first, weights_, vo_.tile());
    if constexpr (Config::kQkGradient)
      sm90::accumulate(qk_gradient_, first, gradients_, qk_.tile());
    if (!kSumsRows) ptx::wgmma_commit();
  }

  // This runs while the tensor cores multiply the same dS.
  DEVICE void add_residue() {
    if (residue_.matters()) residue_.add(gradients_);
  }

  template <int kPending>
  DEVICE void wait_for_gradients(const BlockIterator<Config>& iterator) {
    ptx::wgmma_wait<kPending>();
    // A finished product shows that the reads which it depends on have landed.
    if (kSumsRows) sm90::finish_reads();
    column_terms_.release();
    if (adds_bias<Config>(iterator.mask)) bias_.release();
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
    const GradientOutput<Config> output(args_, tile, tile.row + warp_ * kStripRows, buffer_);
    if (Config::kQkGradient) output.store_qk(qk_gradient_, residue_);
    if (Config::kVoGradient) output.store_vo(vo_gradient_);
    if (kSumsRows) output.store_sums(row_sums_);
  }

  const GradientArguments& args_;
  const Call& call_;
  int warp_;  // among the consumers
  sm90::PingPongBarrier<Storage<Config>::kGroups, Config::kPingPong == 1> product_ping_pong_;
  sm90::PingPongBarrier<Storage<Config>::kGroups, Config::kPingPong == 2> arithmetic_ping_pong_;
  typename Storage<Config>::TileQueue tiles_;
  typename Storage<Config>::ResidentRing resident_;
  QkRing qk_;
  VoRing vo_;
  typename Storage<Config>::BiasRing bias_;
  typename Storage<Config>::TermsRing column_terms_;
  EpilogueBuffer buffer_;
  TermsOfRows row_terms_;
  bool has_offsets_;
  MaskBits<kBlockN> mask_bits_;
  DropoutStream dropout_;
  sm90::ResidentOperand<Config::kType, Config::kHeadSize, Config::kTileInRegisters> resident_qk_;
  sm90::ResidentOperand<Config::kType, Config::kValueSize, Config::kTileInRegisters> resident_vo_;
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
  // An ordered backward mostly leaves it no head.
  if (Config::kMayShareHeads && args.mainloop.shares_heads &&
      !has_any_common_part(args.mainloop.common_keys)) {
    ptx::let_next_kernel_start();
    if (blockIdx.x == 0) ptx::wait_for_previous_kernel();  // for whose end this kernel's stands
    return;
  }
  sm90::run_roles<Config, Storage<Config>>(
      args.mainloop,
      [&](auto storage, int warp) { load_tiles_and_blocks(args.mainloop, storage, warp); },
      [&](auto storage, int warp) { Gradient<Config>(args, storage, warp).run(); });
}

}  // namespace attnjit::kernel::hopper
