// The forward kernel's arithmetic, for one warpgroup and its 64 rows of each query tile.
//
// A step runs two products back to back, this block's scores and the previous block's weights
// times values, and then this block's softmax while other warpgroups have the tensor cores. That
// holds across tiles too: a tile's first step finishes the tile before it, so the pipeline drains
// only once.
#pragma once

#include "epilogue/output.cuh"
#include "hopper/producer.cuh"
#include "loops/walk.cuh"
#include "scores/dropout.cuh"
#include "scores/score_changes.cuh"
#include "scores/softmax.cuh"
#include "sm90/products.cuh"
#include "sm90/roles.cuh"
#include "sm90/turns.cuh"

namespace attnjit::kernel::hopper {

template <class Config>
class Forward {
 public:
  DEVICE Forward(const ForwardArguments& args, Storage<Config> storage, int warp)
      : args_(args),
        call_(args.mainloop.call),
        warp_(warp),
        turns_(warp / kGroupWarps),
        queries_(storage.resident(warp / kGroupWarps)),
        keys_(storage.qk()),
        values_(storage.vo()),
        bias_(storage.bias()),
        patch_(storage.patch(warp)),
        softmax_(call_.scale) {}

  DEVICE void run() {
    TileCursor<Config> cursor(args_.mainloop);
    // The host knows only a bound on listed tiles, and nothing of their teams.
    if ((Config::kRagged || Config::kSparse) && !cursor.valid()) return;
    TileCursor<Config> previous = cursor;
    for (bool has_previous = false;; has_previous = true) {
      Walk<Config> walk(args_.mainloop, cursor.tile());
      const RowTotals totals = softmax_.totals();
      bool has_more = false;
      if (cursor.valid()) {
        has_more = first_step(walk, has_previous);
      } else {
        start_output();
        wait_for_output();
      }
      if (has_previous) store(previous.tile(), totals);
      if (!cursor.valid()) return;

      output_is_empty_ = true;
      NO_UNROLL while (has_more) has_more = step(walk);
      previous = cursor;
      cursor.advance();
    }
  }

 private:
  // Apart from `step`, because the few branches that it would add to the inner loop cost 5%. Each
  // path has its own wait: ptxas serialises every wgmma if one might still be in flight.
  DEVICE bool first_step(Walk<Config>& walk, bool has_previous) {
    judge(walk);
    take_queries();
    start_scores();
    if (has_previous) {
      start_output();
      turns_.pass();
      choose_dropout_stream(walk.place);
      ptx::wgmma_wait<1>();
    } else {
      turns_.pass();
      choose_dropout_stream(walk.place);
      ptx::wgmma_wait<0>();
    }
    take_scores(walk, Config::kTileInRegisters || walk.is_last());
    softmax_.restart(scores_);
    const auto dropout = drop(walk);
    const bool has_more = move_on(walk);
    wait_for_output();
    if (has_previous) values_.release();
    softmax_.take_first(scores_, weights_, dropout);
    return has_more;
  }

  DEVICE bool step(Walk<Config>& walk) {
    start_scores();
    start_output();
    turns_.pass();
    ptx::wgmma_wait<1>();
    take_scores(walk, !Config::kTileInRegisters && walk.is_last());
    const auto dropout = drop(walk);
    const bool has_more = move_on(walk);
    wait_for_output();
    values_.release();
    softmax_.take_next(scores_, weights_, output_, dropout);
    return has_more;
  }

  DEVICE void take_queries() {
    queries_.wait();
    if (!Config::kChangesScores && call_.scale.sign != 1) {
      queries_.tile().qk().template multiply<Config::kType>(call_.scale.sign,
                                                            group_barrier(warp_ / kGroupWarps));
    }
    query_.take(queries_.tile().qk(), warp_);
  }

  // scores = Q K^T
  DEVICE void start_scores() {
    keys_.wait();
    turns_.take();
    query_.multiply(scores_, queries_.tile().qk(), keys_.tile());
    ptx::wgmma_commit();
  }

  // While the warpgroup waits for its product anyway: a sparse mask's loads and branches would
  // otherwise delay its next turn.
  DEVICE bool move_on(Walk<Config>& walk) {
    if (!walk.advance()) return false;
    judge(walk);
    return true;
  }

  DEVICE void judge(const Walk<Config>& walk) {
    hidden_ = walk.mask.template judge<Config::kBlockN>(walk.place.for_warp(warp_));
  }

  DEVICE void take_scores(const Walk<Config>& walk, bool last_use_of_queries) {
    ptx::pin(scores_.values);
    keys_.release();
    if (last_use_of_queries) queries_.release();
    const Place place = walk.place.for_warp(warp_);
    Accumulator<Config::kBlockN> unused_slopes;
    bias_.wait();
    change_scores<Config>(call_, place, StagedBias<Config>{bias_.tile(), warp_}, scores_,
                          unused_slopes);
    if (Config::kStagedBias) finish_reads();
    bias_.release();
    apply(walk.mask.with(hidden_), scores_, place, -infinity());
  }

  DEVICE void choose_dropout_stream(const Place& place) {
    if (Config::kDropout) dropout_ = {call_.dropout, place.sequence.index, place.head};
  }

  DEVICE auto drop(const Walk<Config>& walk) const {
    return dropper<Config>(call_, dropout_, walk.place.for_warp(warp_));
  }

  // output += weights V
  DEVICE void start_output() {
    values_.wait();
    accumulate(output_, output_is_empty_, weights_, values_.tile());
    ptx::wgmma_commit();
    output_is_empty_ = false;
  }

  DEVICE void wait_for_output() {
    ptx::wgmma_wait<0>();
    ptx::pin(output_.values);
  }

  DEVICE void store(const Tile& tile, const RowTotals& totals) {
    store_output<Config>(args_, tile, tile.row + warp_ * kWarpRows, output_, totals, patch_);
  }

  const ForwardArguments& args_;
  const Call& call_;
  int warp_;  // among the consumers
  Turns<Storage<Config>::kGroups, Config::kPingPong> turns_;
  typename Storage<Config>::ResidentRing queries_;
  typename Storage<Config>::QkRing keys_;
  typename Storage<Config>::VoRing values_;
  typename Storage<Config>::BiasRing bias_;
  OutputPatch patch_;
  Softmax<Config> softmax_;
  DropoutStream dropout_;
  Verdicts<Config::kBlockN> hidden_;
  ResidentOperand<Config::kType, Config::kHeadSize, Config::kTileInRegisters> query_;
  Accumulator<Config::kBlockN> scores_ ANY_VALUE;
  Operand<Config::kType, Config::kBlockN> weights_ ANY_VALUE;
  Accumulator<Config::kValueSize> output_ ANY_VALUE;
  bool output_is_empty_ = true;
};

template <class Config>
DEVICE void forward(const ForwardArguments& args) {
  run_roles<Config>(
      args.mainloop, [&](auto storage, int warp) { load_walks(args.mainloop, storage, warp); },
      [&](auto storage, int warp) { Forward<Config>(args, storage, warp).run(); });
}

}  // namespace attnjit::kernel::hopper
