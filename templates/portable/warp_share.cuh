// A warp's part of a tile and a block. Paired warps share their rows, and take half the block each.
#pragma once

#include "indexing/tile_scheduler.cuh"

namespace attnjit::kernel::portable {

template <class Config>
struct WarpShare {
  static constexpr int kSharers = Config::kPaired ? 2 : 1;
  static constexpr int kColumns = Config::kBlockN / kSharers;

  int warp = warp_index();

  DEVICE int group() const { return u32(warp) / kSharers; }
  DEVICE int half() const { return u32(warp) % kSharers; }
  DEVICE int first_strip() const { return group() * Config::kStrips; }
  DEVICE int first_column() const { return half() * kColumns; }
  DEVICE int row_of(const Tile& tile, int s) const {
    return tile.row + (first_strip() + s) * kStripRows;
  }

  DEVICE Place place_of(const Place& block, int s) const {
    return {block.sequence, block.head, block.row + (first_strip() + s) * kStripRows,
            block.column + first_column()};
  }
};

}  // namespace attnjit::kernel::portable
