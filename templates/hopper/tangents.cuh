// The Hopper JVP and double backward. tangents/ has their formulas. The loop is that of
// gradient.cuh, with more products on either side of the arithmetic:
//
//   producer     | TMA loads of both sides, their tangents and the row terms ...
//   warpgroup 0  | sums of j-1; products of j | factors of j               | sums of j; ...
//   warpgroup 1  | factors of j-1             | sums of j-1; products of j | factors of j
#pragma once

#include "hopper/tangent_storage.cuh"
#include "sm90/ping_pong.cuh"
#include "sm90/products.cuh"
#include "sm90/roles.cuh"
#include "tangents/strip.cuh"

namespace attnjit::kernel::hopper {

// A warpgroup's resident rows as left factors. Q or K and its tangent may be held in registers.
template <class Config>
class TangentOperands {
  using Rows = typename TangentStorage<Config>::Rows;
  using Held = sm90::ResidentOperand<Config::kType, Config::kHeadSize, Config::kTileInRegisters>;
  using Shared = sm90::ResidentOperand<Config::kType, Config::kValueSize, false>;

  template <class Kind>
  struct Left {
    Kind& operand;
    typename Kind::Rows rows;
  };

 public:
  DEVICE void acquire(const Rows& rows, int warp) {
    rows_ = rows;
    qk_.load_registers(rows.qk(), warp);
    qk_tangent_.load_registers(rows.qk_tangent(), warp);
  }

  DEVICE void keep_alive() const {
    qk_.keep_alive();
    qk_tangent_.keep_alive();
  }

  DEVICE Left<Held> qk() { return {qk_, rows_.qk()}; }
  DEVICE Left<Held> qk_tangent() { return {qk_tangent_, rows_.qk_tangent()}; }
  DEVICE Left<Shared> vo() { return {vo_, {rows_.vo().address}}; }
  DEVICE Left<Shared> vo_tangent() { return {vo_, {rows_.vo_tangent().address}}; }

 private:
  Rows rows_;
  Held qk_;
  Held qk_tangent_;
  Shared vo_;
};

template <class Config>
class Tangents {
  using Memory = TangentStorage<Config>;

 public:
  DEVICE Tangents(const TangentArguments& args, Memory storage, int warp)
      : args_(args),
        warp_(warp),
        ping_pong_(warp / sm90::kGroupWarps),
        tiles_(storage.queue()),
        resident_(storage.resident(warp / sm90::kGroupWarps)),
        blocks_(storage.blocks()),
        buffer_(storage.epilogue_buffer(warp)) {}

  DEVICE void run() {
    const MainloopArguments& mainloop = args_.side.mainloop;
    NO_UNROLL for (tiles_.wait(); tiles_.tile().exists(); tiles_.wait()) {
      BlockIterator<Config> iterator = tiles_.tile().blocks(mainloop);
      auto strip = tangent_strip<Config>(args_, iterator.place.for_warp(warp_));
      resident_.wait();
      operands_.acquire(resident_.tile(), warp_);
      start_products(blocks_);
      wait_for_products(iterator);
      NO_UNROLL for (bool first = true;; first = false) {
        if (iterator.is_last()) resident_.release();
        strip.differentiate(iterator.place.for_warp(warp_), iterator.mask.with(mask_bits_),
                            iterator.starts_head(), blocks_.tile(), products_, factors_);
        pin_factors();
        ping_pong_.wait_for_turn();
        start_sums(first);
        if (!iterator.advance()) {
          ping_pong_.pass_turn();
          wait_for_sums<0>();
          break;
        }
        if constexpr (Config::kChained) {
          start_products(blocks_.next());
          ping_pong_.pass_turn();
          wait_for_sums<1>();
        } else {
          wait_for_sums<0>();
          start_products(blocks_);
          ping_pong_.pass_turn();
        }
        wait_for_products(iterator);
      }
      operands_.keep_alive();
      const Tile tile = tiles_.tile().tile(mainloop);
      strip.store(tile, tile.row + warp_ * kStripRows, sums_, buffer_);
      tiles_.release();
    }
  }

 private:
  DEVICE void start_products(const typename Memory::BlockRing& blocks) {
    blocks.wait();
    products_.template compute<Config>(operands_, blocks.tile(),
                                       [](auto& result, auto left, auto block, bool adds) {
                                         left.operand.multiply(result, left.rows, block, adds);
                                       });
    ptx::wgmma_commit();
  }

  DEVICE void wait_for_products(const BlockIterator<Config>& iterator) {
    mask_bits_ = iterator.mask_bits(warp_);
    ptx::wgmma_wait<0>();
    ptx::pin(products_.scores.values);
    ptx::pin(products_.score_tangents.values);
    if constexpr (Config::kScoreGradient) {
      ptx::pin(products_.weight_gradients.values);
      ptx::pin(products_.weight_gradient_tangents.values);
    }
  }

  // Keeps the arithmetic ahead of the turn.
  DEVICE void pin_factors() {
    sums_.add(factors_, blocks_.tile(),
              [](auto&, auto& factor, auto, bool) { ptx::pin(factor.steps); });
  }

  DEVICE void start_sums(bool first) {
    sums_.add(factors_, blocks_.tile(), [&](auto& sums, auto& factor, auto block, bool leads) {
      sm90::accumulate(sums, first && leads, factor, block);
    });
    ptx::wgmma_commit();
  }

  // A finished product shows that the reads of the terms, which it depends on, have landed.
  template <int kPending>
  DEVICE void wait_for_sums() {
    ptx::wgmma_wait<kPending>();
    if constexpr (Config::kQkGradient) ptx::pin(sums_.qk.values);
    if constexpr (TangentSums<Config>::kHasVo) ptx::pin(sums_.vo.values);
    blocks_.release();
  }

  const TangentArguments& args_;
  int warp_;  // among the consumers
  sm90::PingPongBarrier<Memory::kGroups, Config::kPingPong == 1> ping_pong_;
  typename Memory::TileQueue tiles_;
  typename Memory::ResidentRing resident_;
  typename Memory::BlockRing blocks_;
  EpilogueBuffer buffer_;
  MaskBits<Config::kBlockN> mask_bits_;
  TangentOperands<Config> operands_;
  TangentProducts<Config::kBlockN> products_ ANY_VALUE;
  TangentFactors<Config> factors_ ANY_VALUE;
  TangentSums<Config> sums_ ANY_VALUE;
};

template <class Config>
DEVICE void tangents(const TangentArguments& args) {
  sm90::run_roles<Config, TangentStorage<Config>>(
      args.side.mainloop, [&](auto storage, int warp) { storage.produce(args, warp); },
      [&](auto storage, int warp) { Tangents<Config>(args, storage, warp).run(); });
}

}  // namespace attnjit::kernel::hopper
