// The Hopper backward in five products, for long sequences. Keys are resident, as in gradient.cuh,
// and each warpgroup also leaves its dS^T in shared memory. A step later, each multiplies all of
// that dS by the tile's K, for one piece of the block's dQ. ordered_sums.cuh adds up what the tiles
// of a head give.
//
//   producer warp 0      | TMA loads of both sides ...
//   producer warps 1, 2  | wait for a piece's turn | add it | pass the turn on | ...
//   warpgroup 0          | dQ j-1; sums j; S, dP j+1 | P, dS j+1                 |
//   warpgroup 1          | P, dS j                   | dQ j-1; sums j; S, dP j+1 |
//
// The ping-pong also guards the two stages of dS, since a warpgroup writes one and reads the other
// only during its turn.
//
// A warp's reads of shared memory, of barriers and even of its lane's index queue behind the
// products that it has started. So the loop asks for each of them before those, or not at all.
#pragma once

#include "epilogue/gradient_output.cuh"
#include "hopper/block_terms.cuh"
#include "hopper/ordered_sums.cuh"
#include "scores/score_gradient.cuh"
#include "sm90/ping_pong.cuh"
#include "sm90/products.cuh"
#include "sm90/roles.cuh"

namespace attnjit::kernel::hopper {

template <class Config>
class OrderedGradient {
  static constexpr int kBlockN = Config::kBlockN;
  static constexpr int kOwnColumns = Accumulator<kBlockN>::kOwnColumns;
  static constexpr int kEarlyTerms = 16;  // that there are registers for, ahead of a product's end
  static constexpr bool kSplitsColumns = Config::kHeadSize > kPieceSide;
  using Memory = OrderedStorage<Config>;
  using Piece = Accumulator<piece_columns(Config::kHeadSize)>;
  using Terms = BlockTerms<kBlockN>;

 public:
  DEVICE OrderedGradient(const OrderedGradientArguments& args, Memory storage, int warp)
      : args_(args),
        mainloop_(args.keys.mainloop),
        storage_(storage),
        warp_(warp),
        lane_(ptx::lane_read_afresh()),
        ping_pong_(group()),
        tiles_(storage.queue()),
        keys_(storage.keys()),
        queries_(storage.queries()),
        slot_(storage.pieces(group())) {}

  DEVICE void run() {
    NO_UNROLL for (tiles_.wait(); tiles_.tile().exists(); tiles_.wait()) {
      BlockIterator<Config> iterator = tiles_.tile().blocks(mainloop_);
      const Neighbours<Config> neighbours(iterator);
      Place previous = iterator.place;
      keys_.wait();
      queries_.wait();
      read_early_terms();
      start_scores();
      start_weight_gradients();
      NO_UNROLL for (bool first = true;; first = false) {
        differentiate(iterator);
        ping_pong_.wait_for_turn();
        const bool is_granted = slot_.is_granted();
        const bool has_next = queries_.next().is_full();
        start_piece(!first);
        storage_.gradients(stage_).write(gradients_, warp_ * kStripRows, lane_);
        stage_ ^= 1;
        start_gradients(first);
        wait_for_piece<1>();
        leave_piece(!first, is_granted, previous, neighbours);
        previous = iterator.place;
        if (!iterator.advance()) {
          publish(!first);
          ping_pong_.pass_turn();
          wait_for_gradients();
          break;
        }
        if (!has_next) queries_.next().wait();
        wait_for_gradients();
        read_early_terms();
        start_scores();
        publish(!first);
        start_weight_gradients();
        ping_pong_.pass_turn();
      }
      ping_pong_.wait_for_turn();
      start_piece(true);
      wait_for_piece<0>();
      ping_pong_.pass_turn();
      keys_.release();
      // The last piece mostly needs a sum, which arrives meanwhile.
      store(tiles_.tile().tile(mainloop_));
      leave_piece(true, false, previous, neighbours);
      publish(true);
      tiles_.release();
    }
  }

 private:
  DEVICE int group() const { return warp_ / sm90::kGroupWarps; }
  DEVICE Terms terms() const { return {storage_.terms(queries_), lane_}; }

  DEVICE void start_scores() {
    sm90::ResidentOperand<Config::kType, Config::kHeadSize, false>().multiply(
        products_.scores, keys_.tile().group(group()).qk(), queries_.tile().q());
    ptx::wgmma_commit();
  }

  DEVICE void start_weight_gradients() {
    sm90::ResidentOperand<Config::kType, Config::kValueSize, false>().multiply(
        products_.weight_gradients, keys_.tile().group(group()).vo(), queries_.tile().grad_out());
    ptx::wgmma_commit();
  }

  DEVICE void read_early_terms() {
    terms().read(some_offsets_);
    terms().read(TermKind::base, own_terms_, 0, kEarlyTerms);
  }

  template <class Action>
  DEVICE static void for_each_score(Action action) {
    UNROLL for (int j = 0; j < kOwnColumns; ++j) {
      UNROLL for (int r = 0; r < kThreadRows; ++r) action(r, j);
    }
  }

  // The exponentials run under the product dP.
  DEVICE void differentiate(const BlockIterator<Config>& iterator) {
    const Call& call = mainloop_.call;
    const Place place = iterator.place.for_warp(warp_);
    const bool has_offsets = Terms::has_offsets(some_offsets_);
    ptx::wgmma_wait<1>();
    ptx::pin(products_.scores.values);
    Accumulator<kBlockN> weights = products_.scores;
    recompute_scores<Config>(call, place, iterator.mask.with(MaskBits<kBlockN>()), terms(),
                             has_offsets, NoStagedBias(), weights);
    terms().read(TermKind::base, own_terms_, kEarlyTerms, kOwnColumns);
    for_each_score([&](int r, int j) {
      weights.at(r, j) =
          ptx::exp2(fmaf(weights.at(r, j), call.scale.signed_to_log2, -own_terms_[j]));
    });
    terms().read(TermKind::delta, own_terms_, 0, kEarlyTerms);
    // Nothing has masked the rows past the last key, and they may be infinite.
    if (const int keys = place.sequence.keys.count - place.row; keys < kStripRows) {
      for_each_score([&](int r, int j) {
        if (int(lane_ / 4) + 8 * r >= keys) weights.at(r, j) = 0;
      });
    }

    ptx::wgmma_wait<0>();
    ptx::pin(products_.weight_gradients.values);
    Accumulator<kBlockN> gradients = products_.weight_gradients;
    terms().read(TermKind::delta, own_terms_, kEarlyTerms, kOwnColumns);
    for_each_score([&](int r, int j) {
      gradients.at(r, j) = weights.at(r, j) * (gradients.at(r, j) - own_terms_[j]);
    });
    weights_.convert(weights);
    gradients_.convert(gradients);
    // ptxas would otherwise put the arithmetic off until the turn, and spill.
    UNROLL for (int step = 0; step < weights_.kSteps; ++step) {
      ptx::keep_alive(weights_.steps[step]);
      ptx::keep_alive(gradients_.steps[step]);
    }
  }

  DEVICE void start_gradients(bool first) {
    sm90::accumulate(vo_gradient_, first, weights_, queries_.tile().grad_out());
    sm90::accumulate(qk_gradient_, first, gradients_, queries_.tile().q());
    ptx::wgmma_commit();
  }

  DEVICE void wait_for_gradients() {
    ptx::wgmma_wait<0>();
    ptx::pin(vo_gradient_.values);
    ptx::pin(qk_gradient_.values);
    queries_.release_if(true, lane_);
  }

  // Both factors lie with keys as rows, and so are transposed. A branch around the product would
  // serialise all, so in a tile's first step it multiplies the keys by themselves.
  DEVICE void start_piece(bool exists) {
    constexpr int kGroupSteps = sm90::kGroupRows / kStepDepth;
    auto gradients = storage_.gradients(stage_ ^ 1).panel(kSplitsColumns ? 0 : group());
    if (!exists) gradients.address = keys_.tile().address;
    ptx::wgmma_fence();
    UNROLL for (int step = 0; step < kBlockPieces * kGroupSteps; ++step) {
      const auto keys =
          keys_.tile().group(step / kGroupSteps).qk().panel(kSplitsColumns ? group() : 0);
      ptx::wgmma<true, true>(piece_.values, gradients.row_step(step),
                             keys.row_step(step % kGroupSteps), step > 0);
    }
    ptx::wgmma_commit();
  }

  template <int kPending>
  DEVICE void wait_for_piece() {
    ptx::wgmma_wait<kPending>();
    ptx::pin(piece_.values);
  }

  // In the slot, or if this is the block's last tile, in the gradient.
  DEVICE void leave_piece(bool exists, bool is_granted, const Place& block,
                          const Neighbours<Config>& tiles) {
    const auto part = slot_.tile().of_warp(warp_ % sm90::kGroupWarps, lane_);
    if (__builtin_expect(!exists || !is_granted || tiles.is_last(block.column), false)) {
      if (!exists) return;
      slot_.wait_until_granted();
      if (tiles.is_last(block.column)) {
        return store_piece(tiles.is_first(block.column) ? piece_ : part.added_to(piece_), block,
                           EpilogueBuffer(part.address));
      }
    }
    part.write(piece_);
  }

  // One fence serves dS and the piece.
  DEVICE void publish(bool has_piece) {
    ptx::fence_async_proxy();
    slot_.hand_over_if(has_piece, lane_);
  }

  DEVICE void store_piece(const Piece& whole, const Place& block, EpilogueBuffer buffer) const {
    const int strip = kSplitsColumns ? warp_ % sm90::kGroupWarps : warp_;
    const Destination<Config> to(args_.grad_q, block.sequence.batch, block.head,
                                 block.sequence.queries, block.column + strip * kStripRows,
                                 kSplitsColumns ? group() * kPieceSide : 0, Config::kHeadSize);
    const float scale = mainloop_.call.changes.scale;
    store_rows<Config>(whole, {{scale, scale}, {}}, to, buffer);
  }

  // The epilogue borrows the warp's rows of the stage that it will fill next.
  DEVICE void store(const Tile& tile) const {
    const GradientOutput<Config> output(
        args_.keys, tile, tile.row + warp_ * kStripRows,
        EpilogueBuffer(storage_.gradients(stage_).address + warp_ * EpilogueBuffer::kBytes));
    output.store_qk(qk_gradient_);
    output.store_vo(vo_gradient_);
  }

  const OrderedGradientArguments& args_;
  const MainloopArguments& mainloop_;
  Memory storage_;
  int warp_;  // among the consumers
  u32 lane_;
  sm90::PingPongBarrier<kBlockPieces, true> ping_pong_;
  typename Memory::TileQueue tiles_;
  typename Memory::KeyRing keys_;
  typename Memory::QueryRing queries_;
  typename Memory::PieceRing slot_;
  u32 stage_ = 0;                    // for the next dS
  ScoreProducts<kBlockN> products_;  // with ANY_VALUE, NVRTC 12.8 spills
  Operand<Config::kType, kBlockN> weights_ ANY_VALUE;
  Operand<Config::kType, kBlockN> gradients_ ANY_VALUE;
  typename Terms::Own own_terms_;  // the bases, and then the deltas
  typename Terms::SomeOffsets some_offsets_;
  Piece piece_ ANY_VALUE;
  Accumulator<Config::kHeadSize> qk_gradient_ ANY_VALUE;
  Accumulator<Config::kValueSize> vo_gradient_ ANY_VALUE;
};

template <class Config>
DEVICE void ordered_gradient(const OrderedGradientArguments& args) {
  const MainloopArguments& mainloop = args.keys.mainloop;
  const auto produce = [&](OrderedStorage<Config> storage, int warp) {
    if (warp == 3) return queue_tiles<Config>(mainloop, storage.queue(), storage.near_end());
    if (lane() != 0) return;
    if (warp == 0) return storage.load(args);
    PieceMover<Config> mover(args.blocks, storage.pieces(warp - 1), warp - 1);
    for_each_queued_tile<Config, false>(mainloop, storage.queue(),
                                        [&](const auto& blocks) { mover.move_tile(blocks); });
  };
  sm90::run_roles<Config, OrderedStorage<Config>>(mainloop, produce, [&](auto storage, int warp) {
    OrderedGradient<Config>(args, storage, warp).run();
  });
}

}  // namespace attnjit::kernel::hopper
