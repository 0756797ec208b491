// The consumers for head and value sizes up to 256. Each warpgroup owns 64 rows of a tile, and the
// steps are those of the Hopper family's forward:
//
//   warpgroup 0  | S_j, P_j-1 V_j-1 | softmax of S_j   | S_j+1, P_j V_j   | softmax of S_j+1 |
//   warpgroup 1  | softmax of S_j-1 | S_j, P_j-1 V_j-1 | softmax of S_j   | S_j+1, P_j V_j   |
//
// A decoded sequence fills few rows. A warpgroup that has none only passes its turns on.
#pragma once

#include "serving/epilogue.cuh"
#include "sm90/ping_pong.cuh"
#include "sm90/products.cuh"

namespace attnjit::kernel::serving {

template <class Config>
class NarrowConsumer {
  using Memory = Storage<Config>;

 public:
  DEVICE NarrowConsumer(const DecodeArguments& args, Memory storage, int warp)
      : args_(args),
        warp_(warp),
        ping_pong_(group()),
        items_(storage.queue()),
        queries_(storage.queries()),
        keys_(storage.keys()),
        values_(storage.values()),
        softmax_(args.call.scale) {}

  // An item's first step issues the last P V of the item before.
  DEVICE void run() {
    for (bool has_previous = false;; items_.advance()) {
      items_.wait();
      const WorkItem& item = items_.tile().item();
      const bool has_rows = item.exists && item.rows > group() * sm90::kGroupRows;
      const RowTotals totals = softmax_.totals();
      ItemScores<Config> blocks(args_, items_.tile(), warp_);
      bool has_more = false;
      if (has_rows) {
        has_more = first_step(blocks, has_previous);
      } else if (has_previous) {
        start_output();
        wait_for_output();
        values_.release();
      }
      if (has_previous) {
        store_item<Config>(args_, items_.previous().tile().item(), warp_, output_, totals);
        __syncwarp();  // every lane has read the item
        items_.previous().release();
      }
      if (!item.exists) return;

      output_is_empty_ = true;
      NO_UNROLL while (has_more) has_more = step(blocks);
      if (!has_rows) pass_by(blocks);
      has_previous = has_rows;
    }
  }

 private:
  DEVICE int group() const { return warp_ / sm90::kGroupWarps; }

  // Each path has its own wait: ptxas serialises every wgmma if one might still be in flight.
  DEVICE bool first_step(ItemScores<Config>& blocks, bool has_previous) {
    queries_.wait();
    query_.load_registers(queries_.tile().rows(group()), warp_);
    start_scores();
    if (has_previous) {
      start_output();
      ping_pong_.pass_turn();
      ptx::wgmma_wait<1>();
    } else {
      ping_pong_.pass_turn();
      ptx::wgmma_wait<0>();
    }
    finish_scores(blocks, Config::kTileInRegisters || blocks.is_last());
    softmax_.restart(scores_);
    const bool has_more = blocks.advance();
    wait_for_output();
    if (has_previous) values_.release();
    softmax_.update_first(scores_, weights_, keep_weights);
    return has_more;
  }

  DEVICE bool step(ItemScores<Config>& blocks) {
    start_scores();
    start_output();
    ping_pong_.pass_turn();
    ptx::wgmma_wait<1>();
    finish_scores(blocks, !Config::kTileInRegisters && blocks.is_last());
    const bool has_more = blocks.advance();
    softmax_.update(scores_, weights_, output_, keep_weights, [&] {
      wait_for_output();
      values_.release();
    });
    return has_more;
  }

  // A stage is released only after its wait, or the release would count for the lap before.

  DEVICE void pass_by(ItemScores<Config>& blocks) {
    const auto skip = [](auto& ring) {
      ring.wait();
      ring.release();
    };
    skip(queries_);
    NO_UNROLL for (bool more = true; more; more = blocks.advance()) {
      ping_pong_.wait_for_turn();
      ping_pong_.pass_turn();
      skip(keys_);
      skip(values_);
    }
    __syncwarp();  // every lane has read the item
    auto own = items_;
    own.release();
  }

  // scores = Q K^T
  DEVICE void start_scores() {
    keys_.wait();
    ping_pong_.wait_for_turn();
    query_.multiply(scores_, queries_.tile().rows(group()), keys_.tile());
    ptx::wgmma_commit();
  }

  DEVICE void finish_scores(const ItemScores<Config>& blocks, bool last_use_of_queries) {
    ptx::pin(scores_.values);
    keys_.release();
    if (last_use_of_queries) queries_.release();
    blocks.finish(scores_);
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

  const DecodeArguments& args_;
  int warp_;  // among the consumers
  sm90::PingPongBarrier<Memory::kGroups, Config::kPingPong> ping_pong_;
  typename Memory::ItemQueue items_;
  typename Memory::QueryRing queries_;
  typename Memory::KeyRing keys_;
  typename Memory::ValueRing values_;
  Softmax<Config, RarePaths::around_wait> softmax_;
  sm90::ResidentOperand<Config::kType, Config::kHeadSize, Config::kTileInRegisters> query_;
  Accumulator<Config::kBlockN> scores_ ANY_VALUE;
  Operand<Config::kType, Config::kBlockN> weights_ ANY_VALUE;
  Accumulator<Config::kValueSize> output_ ANY_VALUE;
  bool output_is_empty_ = true;
};

}  // namespace attnjit::kernel::serving
