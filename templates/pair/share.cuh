// Which work a block has. The *entries* of a call are the batch entries or groups that share a
// bias. A share is a tile of one head in a slice of the entries.
#pragma once

#include "core/view.cuh"
#include "indexing/tile_scheduler.cuh"

namespace attnjit::kernel::pair {

struct Share {
  int outer;  // the group if entries are batch entries, and the reverse
  int slice;
  int first_entry;
  int entries;
  int head;  // within a group
  int row;

  // In the call's own terms.
  DEVICE Tile tile(const Pipeline& pipeline, int entry) const {
    const PairGrid& grid = pipeline.pair;
    const int own = first_entry + entry;
    return {whole_entry(pipeline.call.sequences, grid.entries_are_groups ? outer : own),
            (grid.entries_are_groups ? own : outer) * int(grid.heads.value) + head, row};
  }
};

// Calls action(share, how many the block has had before it). Heads run side by side, since their
// rows share lines of memory.
template <class Config, class Action>
DEVICE void for_each_share(const PairGrid& grid, Action action) {
  NO_UNROLL for (u32 index = blockIdx.x, before = 0; index < grid.shares; index += gridDim.x) {
    u32 rest = index;
    const auto next = [&](const Divisor& count) {
      const u32 whole = rest;
      rest = divide(whole, count);
      return int(whole - rest * count.value);
    };
    const int head = next(grid.heads);
    const int row = next(grid.row_tiles) * Config::kBlockM;
    const int slice = next(grid.slices);
    const int first = slice * grid.slice_entries;
    action(Share{int(rest), slice, first, min(grid.slice_entries, grid.entries - first), head, row},
           before++);
  }
}

// The bytes from one entry to the next.
DEVICE long long entry_stride(const PairGrid& grid, const RowView& view,
                              long long group_excess = 0) {
  return grid.entries_are_groups ? grid.heads.value * view.head_stride + group_excess
                                 : view.batch_stride;
}

// A consumer warp's rows and entries within a tile.
template <class Config>
struct WarpShare {
  static constexpr int kStrips = Config::kBlockM / kWarpRows;

  int warp;

  DEVICE int row() const { return u32(warp) % kStrips * kWarpRows; }
  DEVICE int entry(int e) const {
    return (Config::kEntries > Config::kWarpEntries ? u32(warp) / kStrips : 0) *
               Config::kWarpEntries +
           e;
  }
};

}  // namespace attnjit::kernel::pair
