// The fused backward's loads. The first warp fills the tiles, and the second the bias and the
// blocks. The other two work out the terms of a block's queries, a step each.
#pragma once

#include "loops/fused.cuh"
#include "pair/fused/storage.cuh"

namespace attnjit::kernel::pair {

// Of a chunk's queries. A read from DRAM would take longer than a block's products.
DEVICE void prefetch_statistics(const RowTermsArguments& args, const Tile& tile, int chunk) {
  if (const int query = chunk + lane() * (kChunkKeys / kWarpSize); query < args.queries)
    ptx::prefetch_to_l2(address(args.statistics, tile.sequence.batch, tile.head, query));
}

template <class Config>
DEVICE void load_key_tiles(const PairFusedGradientArguments& args, FusedStorage<Config> storage) {
  const MainloopArguments& mainloop = args.keys.mainloop;
  typename FusedStorage<Config>::TileRing tiles(storage.base);
  for_each_query_chunk<Config>(mainloop, [&](const WorkItem& item, int chunk) {
    for_each_slice_set<Config>(item, [&](const WorkItem& slice) {
      prefetch_statistics(args.rows, slice.tile(mainloop, 0), chunk);
      tiles.wait_until_empty();  // all lanes, since one alone would spin while the others wait for
                                 // it
      if (auto same = tiles; lane() == 0) same.load(mainloop, slice, slice.row);
      tiles.tile().extras().fill(mainloop, slice, slice.row, {true, false}, [] {});
      tiles.publish();
      tiles.advance();
    });
  });
}

// By one lane.
template <class Config>
DEVICE void load_query_blocks(const PairFusedGradientArguments& args,
                              FusedStorage<Config> storage) {
  const MainloopArguments& mainloop = args.keys.mainloop;
  typename FusedStorage<Config>::BlockRing blocks(storage.base);
  typename FusedStorage<Config>::ChunkRing bias(storage.base);
  for_each_query_chunk<Config>(mainloop, [&](const WorkItem& item, int chunk) {
    bool lacks_bias = true;
    for_each_slice_set<Config>(item, [&](const WorkItem& slice) {
      for_each_query_block(mainloop, chunk, [&](int query) {
        blocks.load(args, slice, query);
        // The first block's terms are worked out while the bias arrives.
        if (lacks_bias) bias.load(mainloop, item, chunk);
        lacks_bias = false;
      });
    });
  });
}

// For the step that starts at this row of each block. Published terms also say that the block has
// landed, and that there is room for its dS.
template <class Config>
DEVICE void write_step_terms(const PairFusedGradientArguments& args, FusedStorage<Config> storage,
                             int first_row) {
  const MainloopArguments& mainloop = args.keys.mainloop;
  typename FusedStorage<Config>::BlockRing blocks(storage.base);
  typename FusedStorage<Config>::TermsRing terms(storage.base);
  typename FusedStorage<Config>::GradientRing gradients(storage.base);
  for_each_query_chunk<Config>(mainloop, [&](const WorkItem& item, int chunk) {
    for_each_slice_set<Config>(item, [&](const WorkItem& slice) {
      const Tile tile = slice.tile(mainloop, 0);
      for_each_query_block(mainloop, chunk, [&](int query) {
        const int row = first_row + lane();
        RowStatistics statistics{};
        const bool exists = uses(tile.sequence.queries, query + row);
        if (exists)
          statistics = read_statistics(args.rows, tile.sequence.batch, tile.head, query + row);
        blocks.wait();
        const QueryBlock<Config> block = blocks.tile();
        RowTerms own{};  // past the last query, dO is zero, and any finite weights will do
        if (exists) {
          own = terms_from_rows<Config>(args.rows, {tile.sequence, tile.head, 0, query}, row,
                                        statistics, block.out().template part<kFusedQueries>(0, 0),
                                        block.grad_out().template part<kFusedQueries>(0, 0));
        }
        terms.tile().from_query(first_row).write(own, mainloop.pair);
        ptx::fence_async_proxy();
        gradients.wait_until_empty();
        terms.publish();
        gradients.advance();
        terms.advance();
        blocks.advance();
      });
    });
  });
}

template <class Config>
DEVICE void feed_fused(const PairFusedGradientArguments& args, FusedStorage<Config> storage,
                       int warp) {
  if (warp == 0) {
    load_key_tiles(args, storage);
  } else if (warp > 1) {
    write_step_terms(args, storage, (warp - 2) * kFusedStep);
  } else if (lane() == 0) {
    load_query_blocks(args, storage);
  }
}

}  // namespace attnjit::kernel::pair
