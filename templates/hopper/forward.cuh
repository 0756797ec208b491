// The Hopper forward. A consumer warpgroup owns 64 queries of a tile. For each block j of keys,
// with m the row_max of scores/softmax.cuh and c the scale:
//
//   S_j = Q K_j^T            P_j = exp(c (S_j - m))
//   l  += rowsum(P_j)        O  += P_j V_j            (l and O shrink whenever m rises)
//
// and at the tile's end it stores O / l and LSE = c m + log l. A step issues two products back to
// back, and then leaves the tensor cores to the next warpgroup:
//
//   producer     | TMA loads of Q, K, V and the bias, as their stages fall free ...
//   warpgroup 0  | S_j, P_j-1 V_j-1 | softmax of S_j   | S_j+1, P_j V_j   | softmax of S_j+1 |
//   warpgroup 1  | softmax of S_j-1 | S_j, P_j-1 V_j-1 | softmax of S_j   | S_j+1, P_j V_j   |
//
// This is FlashAttention-3's design: warp specialisation, TMA, wgmma and ping-pong. It departs from
// that in two ways. Only the score changes and masks overlap a warpgroup's own P V; its
// exponentials wait for that product. The pipeline runs on across tiles, since a tile's first step
// issues the last P V of the tile before.
#pragma once

#include "epilogue/output.cuh"
#include "hopper/producer.cuh"
#include "hopper/scores.cuh"
#include "loops/block_iterator.cuh"
#include "scores/dropout.cuh"
#include "scores/softmax.cuh"
#include "sm90/ping_pong.cuh"
#include "sm90/products.cuh"
#include "sm90/roles.cuh"

namespace attnjit::kernel::hopper {

template <class Config>
class Forward {
 public:
  DEVICE Forward(const ForwardArguments& args, Storage<Config> storage, int warp)
      : args_(args),
        call_(args.mainloop.call),
        warp_(warp),
        ping_pong_(warp / sm90::kGroupWarps),
        tiles_(storage.queue()),
        queries_(storage.resident(warp / sm90::kGroupWarps)),
        keys_(storage.qk()),
        values_(storage.vo()),
        bias_(storage.bias()),
        buffer_(storage.epilogue_buffer(warp)),
        softmax_(call_.scale) {}

  DEVICE void run() {
    tiles_.wait();
    if (!tiles_.tile().exists()) return;
    for (bool has_previous = false;; has_previous = true) {
      const bool exists = tiles_.tile().exists();
      BlockIterator<Config> iterator = tiles_.tile().blocks(args_.mainloop);
      const RowTotals totals = softmax_.totals();
      bool has_more = false;
      if (exists) {
        has_more = first_step(iterator, has_previous);
      } else {
        start_output();
        wait_for_output();
      }
      if (has_previous) {
        store(tiles_.previous().tile().tile(args_.mainloop), totals);
        tiles_.previous().release();
      }
      if (!exists) return;

      output_is_empty_ = true;
      NO_UNROLL while (has_more) has_more = step(iterator);
      tiles_.advance();
      tiles_.wait();
    }
  }

 private:
  // This is separate from `step`, because the few branches that it would add to the inner loop cost
  // 5%. Each path has its own wait: ptxas serialises every wgmma if one might still be in flight.
  DEVICE bool first_step(BlockIterator<Config>& iterator, bool has_previous) {
    mask_bits_ = iterator.mask_bits(warp_);
    acquire_queries();
    start_scores();
    if (has_previous) {
      start_output();
      ping_pong_.pass_turn();
      choose_dropout_stream(iterator.place);
      ptx::wgmma_wait<1>();
    } else {
      ping_pong_.pass_turn();
      choose_dropout_stream(iterator.place);
      ptx::wgmma_wait<0>();
    }
    finish_scores(iterator, Config::kTileInRegisters || iterator.is_last());
    softmax_.restart(scores_);
    const auto dropout = drop(iterator);
    const bool has_more = advance(iterator);
    wait_for_output();
    if (has_previous) values_.release();
    softmax_.update_first(scores_, weights_, dropout);
    return has_more;
  }

  DEVICE bool step(BlockIterator<Config>& iterator) {
    start_scores();
    start_output();
    ping_pong_.pass_turn();
    ptx::wgmma_wait<1>();
    finish_scores(iterator, !Config::kTileInRegisters && iterator.is_last());
    const auto dropout = drop(iterator);
    const bool has_more = advance(iterator);
    softmax_.update(scores_, weights_, output_, dropout, [&] {
      wait_for_output();
      values_.release();
    });
    return has_more;
  }

  DEVICE void acquire_queries() {
    queries_.wait();
    if (!Config::kChangesScores && call_.scale.sign != 1) {
      queries_.tile().qk().template multiply<Config::kType>(
          call_.scale.sign, sm90::group_barrier(warp_ / sm90::kGroupWarps));
    }
    query_.load_registers(queries_.tile().qk(), warp_);
  }

  // scores = Q K^T
  DEVICE void start_scores() {
    keys_.wait();
    ping_pong_.wait_for_turn();
    query_.multiply(scores_, queries_.tile().qk(), keys_.tile());
    ptx::wgmma_commit();
  }

  // This comes while the warpgroup waits for its product anyway: a sparse mask's loads and branches
  // would otherwise delay its next turn.
  DEVICE bool advance(BlockIterator<Config>& iterator) {
    if (!iterator.advance()) return false;
    mask_bits_ = iterator.mask_bits(warp_);
    return true;
  }

  DEVICE void finish_scores(const BlockIterator<Config>& iterator, bool last_use_of_queries) {
    ptx::pin(scores_.values);
    keys_.release();
    if (last_use_of_queries) queries_.release();
    change_and_mask(call_, iterator, mask_bits_, bias_, warp_, scores_);
  }

  DEVICE void choose_dropout_stream(const Place& place) {
    if (Config::kDropout) dropout_ = {call_.dropout, place.sequence.index, place.head};
  }

  DEVICE auto drop(const BlockIterator<Config>& iterator) const {
    return dropper<Config>(call_, dropout_, iterator.place.for_warp(warp_));
  }

  // output += weights V
  DEVICE void start_output() {
    values_.wait();
    sm90::accumulate(output_, output_is_empty_, weights_, values_.tile());
    ptx::wgmma_commit();
    output_is_empty_ = false;
  }

  DEVICE void wait_for_output() {
    ptx::wgmma_wait<0>();
    ptx::pin(output_.values);
  }

  DEVICE void store(const Tile& tile, const RowTotals& totals) {
    store_output<Config>(args_, tile, tile.row + warp_ * kStripRows, output_, totals, buffer_);
  }

  const ForwardArguments& args_;
  const Call& call_;
  int warp_;  // among the consumers
  sm90::PingPongBarrier<Storage<Config>::kGroups, Config::kPingPong> ping_pong_;
  typename Storage<Config>::TileQueue tiles_;
  typename Storage<Config>::ResidentRing queries_;
  typename Storage<Config>::QkRing keys_;
  typename Storage<Config>::VoRing values_;
  typename Storage<Config>::BiasRing bias_;
  EpilogueBuffer buffer_;
  Softmax<Config, RarePaths::around_wait> softmax_;
  DropoutStream dropout_;
  MaskBits<Config::kBlockN> mask_bits_;
  sm90::ResidentOperand<Config::kType, Config::kHeadSize, Config::kTileInRegisters> query_;
  Accumulator<Config::kBlockN> scores_ ANY_VALUE;
  Operand<Config::kType, Config::kBlockN> weights_ ANY_VALUE;
  Accumulator<Config::kValueSize> output_ ANY_VALUE;
  bool output_is_empty_ = true;
};

template <class Config>
DEVICE void forward(const ForwardArguments& args) {
  sm90::run_roles<Config, Storage<Config>>(
      args.mainloop,
      [&](auto storage, int warp) { load_tiles_and_blocks(args.mainloop, storage, warp); },
      [&](auto storage, int warp) { Forward<Config>(args, storage, warp).run(); });
}

}  // namespace attnjit::kernel::hopper
