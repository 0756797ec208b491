// Lists the slices whose keys are all masked, for the next kListedItems of a block's work items.
// The consumers do it while they wait for their first tile.
#pragma once

#include "pair/storage.cuh"

namespace attnjit::kernel::pair {

// Of a work item's slices, those that show none of a few keys. Padding leaves the first or the
// last.
template <class Config>
DEVICE u32 maybe_masked(const MainloopArguments& mainloop, const WorkItem& item) {
  const SliceMasks masks(mainloop, item);
  const int last = mainloop.call.sequences.keys - 1;
  u32 shown = 0;
  UNROLL for (int slice = 0; slice < Config::kSlices; ++slice) {
    const bool shows = u32(masks.shows(slice, 0)) | masks.shows(slice, last / 4) |
                       masks.shows(slice, last / 2) | masks.shows(slice, last);
    shown |= u32(shows) << slice;
  }
  return item.wanted() & ~shown;
}

// Each lane takes an item, and the whole warp then reads the slices that are still in doubt.
template <class Config>
DEVICE void list_masked_slices(const MainloopArguments& mainloop, Storage<Config> storage, int warp,
                               u32 first_number) {
  const PairGrid& grid = mainloop.pair;
  const u32 own = lane() * storage.kWarps + warp;
  const u32 index = blockIdx.x + (first_number + own) * gridDim.x;
  u32 masked = 0;
  if (own < kListedItems && index < grid.work_items &&
      mainloop.call.changes.masked_score <= -kCoarseScore)
    masked = maybe_masked<Config>(mainloop, work_item_at<Config>(grid, index));
  NO_UNROLL for (u32 lanes = __ballot_sync(kAllLanes, masked != 0); lanes != 0;
                 lanes &= lanes - 1) {
    const int owner = __ffs(lanes) - 1;
    const SliceMasks masks(mainloop,
                           work_item_at<Config>(grid, __shfl_sync(kAllLanes, index, owner)));
    NO_UNROLL for (u32 left = __shfl_sync(kAllLanes, masked, owner); left != 0; left &= left - 1) {
      if (masks.shows_any(__ffs(left) - 1) && lane() == owner) masked &= ~(left & -left);
    }
  }
  if (own < kListedItems) ptx::store_shared(storage.masked_slices(own), masked);
}

}  // namespace attnjit::kernel::pair
