// The loads. The first warp fills the tiles. The second copies the blocks, and the other two add
// their keys' addends or their queries' terms.
//
// Each has a `load_item`, for a tile and its blocks from one column to another. It returns false if
// it met terms in a block that do not suit the short cut.
#pragma once

#include "pair/storage.cuh"
#include "scores/residue.cuh"

namespace attnjit::kernel::pair {

template <class Config, class Ring>
DEVICE void publish_extras(const Ring& ring) {
  if (Config::kShortCut) ptx::fence_async_proxy();
  ring.publish();
}

template <class Config>
struct TileLoader {
  const MainloopArguments& mainloop;
  Storage<Config> storage;
  typename Storage<Config>::TileRing tiles = storage.tiles();

  DEVICE bool load_item(const WorkItem& item, int /*first*/, int /*end*/, Forms forms) {
    if (auto same = tiles; lane() == 0) same.load(mainloop, item, item.row);
    if constexpr (Config::kScoreGradient) {
      const auto fill = [&] {
        return tiles.tile().extras().fill(mainloop, item, item.row, forms, [] {
          __syncwarp();  // the first lane has seen that the stage is empty
        });
      };
      if constexpr (Config::kKeyRows) {
        fill();
      } else {
        const float common = common_fraction_of(item);
        const RowKind kind = fill();
        const bool may_cut = forms.factors && !__any_sync(kAllLanes, common != 0);
        ptx::store_shared(storage.kind_flag(tiles.tile()), u32(may_cut ? kind : RowKind::other));
      }
      publish_extras<Config>(tiles);
    }
    tiles.advance();
    return true;
  }

  DEVICE void load_chunk(const WorkItem& /*item*/, int /*column*/) {}

  // Of the keys of this lane's slice. The short cut cannot correct dQ as scores/residue.cuh does.
  DEVICE float common_fraction_of(const WorkItem& item) const {
    if (!Config::kShortCut) return 0;
    const Tile tile = item.tile(mainloop, min(lane(), item.slices - 1));
    return common_fraction<Config>(mainloop, {tile.sequence, tile.head, tile.row, 0});
  }
};

template <class Config>
struct BlockLoader {
  const MainloopArguments& mainloop;
  typename Storage<Config>::BlockRing blocks;
  typename Storage<Config>::ChunkRing chunk;

  DEVICE bool load_item(const WorkItem& item, int first, int end, Forms /*forms*/) {
    NO_UNROLL for (int column = first; column < end && lane() == 0; column += Config::kBlockN) {
      blocks.load(mainloop, item, column);
    }
    return true;
  }

  DEVICE void load_chunk(const WorkItem& item, int column) {
    if (lane() == 0) chunk.load(mainloop, item, column);
  }
};

// A read can take longer than a block's products, so two of these warps alternate.
template <class Config>
struct ExtrasLoader {
  const MainloopArguments& mainloop;
  typename Storage<Config>::BlockRing blocks;
  bool fills_next;

  DEVICE bool load_item(const WorkItem& item, int first, int end, Forms forms) {
    bool all_suit = true;
    NO_UNROLL for (int column = first; column < end; column += Config::kBlockN) {
      if (fills_next) {
        const auto fill = [&] {
          return blocks.tile().extras().fill(mainloop, item, column, forms,
                                             [&] { blocks.wait_until_empty(); });
        };
        if constexpr (Config::kKeyRows) {
          all_suit &= fill() == (item.is_flat ? RowKind::flat : RowKind::usual);
        } else {
          fill();
        }
        publish_extras<Config>(blocks);
      }
      blocks.advance();
      fills_next = !fills_next;
    }
    return all_suit;
  }

  DEVICE void load_chunk(const WorkItem& /*item*/, int /*column*/) {}
};

// Calls action(loader) with the warp's own, so that none spends registers on another's rings.
template <class Config, class Action>
DEVICE void with_loader(const MainloopArguments& mainloop, Storage<Config> storage, int warp,
                        Action action) {
  if (warp == 0) {
    // The first tile's publication covers these.
    for (int row = lane(); row < storage.kDeltaRows; row += kWarpSize)
      storage.delta_rows().write_delta_row(row);
    action(TileLoader<Config>{mainloop, storage});
  } else if (warp == 1) {
    action(BlockLoader<Config>{mainloop, storage.blocks(), storage.chunk()});
  } else {
    if (warp == 2) storage.write_ones();  // which the first block's publication covers
    action(ExtrasLoader<Config>{mainloop, storage.blocks(), warp == 2});
  }
}

// A tile of queries decides for itself whether to take the short cut, so its stages get both forms.
template <class Config>
DEVICE Forms all_forms(const PairGrid& grid) {
  return {true, Config::kShortCut && grid.allows_short_cut};
}

}  // namespace attnjit::kernel::pair
