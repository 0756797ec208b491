// What lies in the fused backward's shared memory, and in which order it passes through.
// layout.h says where.
#pragma once

#include "abi/pair_arguments.h"
#include "pair/fused/layout.h"
#include "pair/storage.cuh"

namespace attnjit::kernel::pair {

template <class Config>
struct QueryBlock {
  using Q = NarrowTile<kFusedQueries, Config::kHeadSize>;
  using Out = NarrowTile<kFusedQueries, Config::kValueSize>;
  static constexpr int kBytes = Q::kBytes + 2 * Out::kBytes;

  u32 address;

  DEVICE SliceTiles<1, kFusedQueries, Config::kHeadSize> q() const { return {address}; }
  DEVICE SliceTiles<1, kFusedQueries, Config::kValueSize> grad_out() const {
    return {address + Q::kBytes};
  }
  DEVICE SliceTiles<1, kFusedQueries, Config::kValueSize> out() const {
    return {address + Q::kBytes + Out::kBytes};
  }

  DEVICE void load(u32 barrier, const PairFusedGradientArguments& args, const WorkItem& item,
                   int query) const {
    q().load(barrier, args.keys.mainloop.streamed_qk, item, query);
    grad_out().load(barrier, args.keys.mainloop.streamed_vo, item, query);
    out().load(barrier, args.out, item, query);
  }
};

// The terms of a block's queries, step by step. The tensor cores subtract delta, and on the short
// cut the base too. Both are the first number of a row of factors.cuh.
struct BlockTerms {
  static constexpr int kBytes = 0;  // that TMA writes

  u32 address;

  DEVICE BlockTerms from_query(int query) const {
    return {address + query / kFusedStep * kStepTermsBytes};
  }

  DEVICE FactorRows<1, kFusedStep> bases() const { return {{address}}; }
  DEVICE FactorRows<1, kFusedStep> deltas() const { return {{address + kStepDeltas}}; }

  DEVICE bool takes_short_cut() const { return ptx::load_shared(address + kStepFlag) != 0; }

  // For a step that does not: from scores to the base-2 logarithms of their weights.
  DEVICE void subtract_from(Accumulator<kFusedStep>& scores, float to_log2) const {
    const u32 own = address + kStepFloats + ptx::lane_read_afresh() % 4 * 2 * kQueryFloatBytes;
    UNROLL for (int j = 0; j < scores.kOwnColumns; j += 2) {
      float terms[4];  // of two columns
      ptx::load_shared_floats(terms, own + j / 2 * 8 * kQueryFloatBytes);
      UNROLL for (int i = 0; i < 2 * kThreadRows; ++i) {
        float& score = scores.at(i / 2, j + i % 2);
        score = fmaf(score - terms[i % 2 * 2 + 1], to_log2, -terms[i % 2 * 2]);
      }
    }
  }

  // A warp writes a step, and lane i has the terms of its query i.
  DEVICE void write(const RowTerms& terms, const PairGrid& grid) const {
    const bool cuts =
        __all_sync(kAllLanes, grid.allows_short_cut && terms.offset == 0 && is_moderate(terms));
    bases().write_query(lane(), cuts ? terms.base * grid.product_per_log2 : 0, 0);
    deltas().write_query(lane(), terms.delta, 0);
    ptx::store_shared(address + kStepFloats + lane() * kQueryFloatBytes, terms.base, terms.offset);
    ptx::store_shared(address + kStepFlag, u32(cuts));
  }
};

// Where a tile's finished gradients wait to be stored. dV takes the place of V.
template <class Config>
struct TileResults {
  Resident<Config> tile;

  DEVICE NarrowTile<kFusedKeys, Config::kHeadSize> keys() const {
    return {tile.address + Resident<Config>::kLayout.bytes};
  }
  DEVICE NarrowTile<kFusedKeys, Config::kValueSize> values() const { return {tile.vo().address}; }
};

// dS of a block, with keys as rows.
using BlockGradients = sm90::SharedTile<kFusedKeys, kFusedQueries>;

template <class Config>
struct FusedStorage {
  static constexpr FusedLayout kLayout = fused_layout_of(sizes_of<Config>());
  static_assert(kLayout.bytes == Config::kSharedBytes, "the launch must have the same layout");

  using TileRing = sm90::Ring<Resident<Config>, kLayout.tiles>;
  using BlockRing = sm90::Ring<QueryBlock<Config>, kLayout.blocks>;
  using ChunkRing = sm90::Ring<BiasTile<Config, kChunkKeys>, kLayout.chunk>;
  using GradientRing = sm90::Ring<BlockGradients, kLayout.gradients>;
  // A stage is written once its block has landed, and so is free whenever that block's is.
  using TermsRing = sm90::Ring<BlockTerms, kLayout.terms>;

  u32 base;

  DEVICE u32 epilogue_buffer(int warp) const {
    return base + kLayout.epilogue_buffers + warp * EpilogueBuffer::kBytes;
  }

  DEVICE u32 exchange_barrier(int warp) const {
    return base + kLayout.exchange_barriers + warp * sm90::kBarrierBytes;
  }

  DEVICE void initialise() const {
    // The warps that sum dQ release these two for all, since they are the last to meet a block.
    TileRing(base).initialise(sm90::kGroupWarps, Resident<Config>::kWriters);
    BlockRing(base).initialise(sm90::kGroupWarps);
    ChunkRing(base).initialise(kFusedKeyWarps);
    GradientRing(base).initialise(sm90::kGroupWarps, kFusedKeyWarps);
    TermsRing(base).initialise(1, kFusedQueries / kFusedStep);
    UNROLL for (int warp = 0; warp < sm90::kGroupWarps; ++warp) {
      ptx::mbarrier_init(exchange_barrier(warp), kWarpSize);
    }
    ptx::fence_async_proxy();
  }
};

// Calls action(item, first query) for each of the block's work items, and each chunk of queries.
template <class Config, class Action>
DEVICE void for_each_query_chunk(const MainloopArguments& mainloop, Action action) {
  for_each_work_item<Config>(mainloop.pair, [&](const WorkItem& item, u32 /*number*/) {
    NO_UNROLL for (int first = 0; first < mainloop.call.sequences.queries; first += kChunkKeys) {
      action(item, first);
    }
  });
}

DEVICE bool is_last_chunk(const MainloopArguments& mainloop, int chunk) {
  return chunk + kChunkKeys >= mainloop.call.sequences.queries;
}

// Calls action(first query) for each block of a chunk.
template <class Action>
DEVICE void for_each_query_block(const MainloopArguments& mainloop, int chunk, Action action) {
  const int end = min(chunk + kChunkKeys, mainloop.call.sequences.queries);
  NO_UNROLL for (int query = chunk; query < end; query += kFusedQueries) action(query);
}

}  // namespace attnjit::kernel::pair
