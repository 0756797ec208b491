// The pair family's tile scheduler. The *batch slices* of a call are the batch entries, or else the
// groups, that share one bias. They are divided into batch splits, and a work item is one tile of
// one head in all the slices of one such split.
#pragma once

#include "core/view.cuh"
#include "indexing/tile_scheduler.cuh"

namespace attnjit::kernel::pair {

struct WorkItem {
  int outer;  // the group if slices are batch entries, and the reverse
  int batch_split;
  int first_slice;
  int slices;
  int head;  // within a group
  int row;
  bool is_flat = false;  // whether the short cut takes its rows for flat; see flat_rows.cuh
  u32 left_out = 0;      // a bit for each slice whose results come from another visit

  // A bit for each of the others.
  DEVICE u32 wanted() const { return ((1u << slices) - 1) & ~left_out; }

  // In the call's own terms.
  DEVICE Tile tile(const MainloopArguments& mainloop, int slice) const {
    const PairGrid& grid = mainloop.pair;
    const int own = first_slice + slice;
    return {whole_entry(mainloop.call.sequences, grid.slices_are_groups ? outer : own),
            (grid.slices_are_groups ? own : outer) * int(grid.heads.value) + head, row};
  }
};

// Heads run side by side, since their rows share lines of memory. The blocks of a cluster take
// neighbouring tiles of the same item.
template <class Config>
DEVICE WorkItem work_item_at(const PairGrid& grid, u32 index) {
  const auto next = [&](const Divisor& count) {
    const u32 whole = index;
    index = divide(whole, count);
    return int(whole - index * count.value);
  };
  const int head = next(grid.heads);
  const int row =
      (next(grid.row_tiles) * Config::kClusterBlocks + blockIdx.x % Config::kClusterBlocks) *
      Config::kBlockM;
  const int batch_split = next(grid.batch_splits);
  const int first = batch_split * grid.slices_per_split;
  return {int(index), batch_split, first, min(grid.slices_per_split, grid.slices - first),
          head,       row};
}

// Calls action(item, how many the block has had before it).
template <class Config, class Action>
DEVICE void for_each_work_item(const PairGrid& grid, Action action) {
  NO_UNROLL for (u32 index = blockIdx.x / Config::kClusterBlocks, before = 0;
                 index < grid.work_items; index += gridDim.x / Config::kClusterBlocks) {
    action(work_item_at<Config>(grid, index), before++);
  }
}

// Calls action(the same tile in as many of its slices as a block takes at once).
template <class Config, class Action>
DEVICE void for_each_slice_set(const WorkItem& item, Action action) {
  NO_UNROLL for (int slice = 0; slice < item.slices; slice += Config::kSlices) {
    WorkItem some = item;
    some.first_slice += slice;
    some.slices = Config::kSlices > 1 ? min(Config::kSlices, item.slices - slice) : 1;
    action(some);
  }
}

// The bytes from one slice to the next.
DEVICE long long slice_stride(const PairGrid& grid, const RowView& view,
                              long long group_excess = 0) {
  return grid.slices_are_groups ? grid.heads.value * view.head_stride + group_excess
                                : view.batch_stride;
}

// A consumer warp's rows and slices within a tile.
template <class Config>
struct WarpShare {
  static constexpr int kStrips = Config::kBlockM / kStripRows;

  int warp;

  DEVICE int row() const { return u32(warp) % kStrips * kStripRows; }
  DEVICE int slice(int s) const {
    return (Config::kSlices > Config::kWarpSlices ? u32(warp) / kStrips : 0) * Config::kWarpSlices +
           s;
  }

  // Bit s is set if the results of its slice s are wanted.
  DEVICE u32 wanted(const WorkItem& item) const {
    return (item.wanted() >> slice(0)) % (1u << Config::kWarpSlices);
  }
};

}  // namespace attnjit::kernel::pair
