// The forward kernel's arithmetic, for one warpgroup and its 64 rows of each query tile.
//
// A step runs two products back to back, this block's scores and the previous block's weights
// times values, and then this block's softmax while other warpgroups have the tensor cores. That
// holds across tiles too: a tile's first step finishes the tile before it, so the pipeline drains
// only once.
#pragma once

#include "hopper/forward_storage.cuh"
#include "hopper/turns.cuh"
#include "mask.cuh"
#include "output.cuh"
#include "softmax.cuh"
#include "tile_order.cuh"

namespace attnjit::kernel::hopper {

template <class Config>
class Consumer {
  using Storage = ForwardStorage<Config>;

 public:
  DEVICE Consumer(const ForwardArguments& args, Storage storage, int warp)
      : args_(args),
        warp_(warp),
        turns_(warp / kGroupWarps),
        queries_(storage.queries(warp / kGroupWarps)),
        keys_(storage.keys()),
        values_(storage.values()),
        patch_(storage.patch(warp)),
        softmax_(args.scale) {}

  DEVICE void run() {
    TileCursor<Config> cursor(args_.grid);
    TileCursor<Config> previous = cursor;
    for (bool has_previous = false;; has_previous = true) {
      const QueryTile tile = cursor.tile();
      const Mask<Config> mask(args_.band, Sequence(args_.sequences, tile.batch));
      int block = mask.last_block(tile.row);

      const RowTotals totals = softmax_.totals();
      if (cursor.valid()) {
        first_step(mask, warp_row(tile), block, has_previous);
      } else {
        start_output();
        wait_for_output();
      }
      if (has_previous) store(previous.tile(), totals);
      if (!cursor.valid()) return;

      output_is_empty_ = true;
      NO_UNROLL while (--block >= 0) step(mask, warp_row(tile), block);
      previous = cursor;
      cursor.advance();
    }
  }

 private:
  // Apart from `step`, because the few branches that it would add to the inner loop cost 5%. Each
  // path has its own wait: ptxas serialises every wgmma if one might still be in flight.
  DEVICE void first_step(const Mask<Config>& mask, int row, int block, bool has_previous) {
    take_queries();
    start_scores();
    if (has_previous) {
      start_output();
      turns_.pass();
      ptx::wgmma_wait<1>();
    } else {
      turns_.pass();
      ptx::wgmma_wait<0>();
    }
    take_scores(Config::kQueryInRegisters || block == 0);
    mask.apply(scores_, row, block);
    softmax_.restart(scores_);
    wait_for_output();
    if (has_previous) values_.release();
    softmax_.take_first(scores_, weights_);
  }

  DEVICE void step(const Mask<Config>& mask, int row, int block) {
    start_scores();
    start_output();
    turns_.pass();
    ptx::wgmma_wait<1>();
    take_scores(!Config::kQueryInRegisters && block == 0);
    mask.apply(scores_, row, block);
    wait_for_output();
    values_.release();
    softmax_.take_next(scores_, weights_, output_);
  }

  DEVICE void take_queries() {
    queries_.wait();
    if (args_.scale.sign != 1) {
      queries_.tile().template multiply<Config::kType>(args_.scale.sign,
                                                       group_barrier(warp_ / kGroupWarps));
    }
    if constexpr (Config::kQueryInRegisters) {
      queries_.tile().read(query_, warp_ % kGroupWarps * kWarpRows);
    }
  }

  // scores = Q K^T
  DEVICE void start_scores() {
    keys_.wait();
    turns_.take();
    if constexpr (Config::kQueryInRegisters) ptx::pin(query_.steps);
    ptx::wgmma_fence();
    UNROLL for (int i = 0; i < query_.kSteps; ++i) {
      const u64 keys = keys_.tile().column_step(i);
      if constexpr (Config::kQueryInRegisters) {
        ptx::wgmma<false>(scores_.values, query_.steps[i], keys, i > 0);
      } else {
        ptx::wgmma<false>(scores_.values, queries_.tile().column_step(i), keys, i > 0);
      }
    }
    ptx::wgmma_commit();
  }

  DEVICE void take_scores(bool last_use_of_queries) {
    ptx::pin(scores_.values);
    keys_.release();
    if (last_use_of_queries) queries_.release();
  }

  // output += weights V
  DEVICE void start_output() {
    values_.wait();
    ptx::pin(output_.values);
    ptx::pin(weights_.steps);
    ptx::wgmma_fence();
    UNROLL for (int i = 0; i < weights_.kSteps; ++i) {
      ptx::wgmma<true>(output_.values, weights_.steps[i], values_.tile().row_step(i),
                       i > 0 || !output_is_empty_);
    }
    ptx::wgmma_commit();
    output_is_empty_ = false;
  }

  DEVICE void wait_for_output() {
    ptx::wgmma_wait<0>();
    ptx::pin(output_.values);
  }

  DEVICE void store(const QueryTile& tile, const RowTotals& totals) {
    store_rows<Config>(args_, tile, warp_row(tile), output_, totals, patch_);
  }

  DEVICE int warp_row(const QueryTile& tile) const { return tile.row + warp_ * kWarpRows; }

  const ForwardArguments& args_;
  int warp_;  // among the consumers
  Turns<Storage::kGroups, Config::kPingPong> turns_;
  typename Storage::QueryRing queries_;
  typename Storage::KeyRing keys_;
  typename Storage::ValueRing values_;
  OutputPatch patch_;
  Softmax<Config> softmax_;
  Operand<Config::kHeadSize> query_;
  Accumulator<Config::kBlockN> scores_;
  Operand<Config::kBlockN> weights_;
  Accumulator<Config::kValueSize> output_;
  bool output_is_empty_ = true;  // the next product overwrites it, which saves clearing it
};

}  // namespace attnjit::kernel::hopper
