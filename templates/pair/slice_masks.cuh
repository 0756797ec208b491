// The key mask of a work item's slices.
#pragma once

#include "pair/flat_rows.cuh"

namespace attnjit::kernel::pair {

class SliceMasks {
 public:
  DEVICE SliceMasks(const MainloopArguments& mainloop, const WorkItem& item)
      : mainloop_(mainloop), last_slice_(item.slices - 1) {
    const Tile tile = item.tile(mainloop, 0);
    first_ = address(mask(), mainloop.call.heads, tile.sequence.batch, tile.head);
  }

  // A slice or a key past the last counts as that one.
  DEVICE bool shows(int slice, int key) const {
    return row(min(slice, last_slice_))[min(key, keys() - 1) * mask().column_stride] != 0;
  }

  // The whole warp must ask.
  DEVICE bool shows_any(int slice) const {
    constexpr int kInFlight = 4;
    const int own = ptx::lane_read_afresh();
    const char* at = row(slice) + own * mask().column_stride;
    NO_UNROLL for (int left = keys(); left > 0; left -= kInFlight * kWarpSize) {
      u32 shown = 0;
      UNROLL for (int i = 0; i < kInFlight; ++i, at += kWarpSize * mask().column_stride) {
        if (own + i * kWarpSize < left) shown |= *at;
      }
      if (__any_sync(kAllLanes, shown != 0)) return true;
    }
    return false;
  }

 private:
  DEVICE const StridedView& mask() const { return mainloop_.call.changes.key_mask; }
  DEVICE int keys() const { return mainloop_.call.sequences.keys; }

  DEVICE const char* row(int slice) const {
    return first_ +
           slice * (mainloop_.pair.slices_are_groups ? mask().group_stride : mask().batch_stride);
  }

  const MainloopArguments& mainloop_;
  const char* first_;
  int last_slice_;
};

}  // namespace attnjit::kernel::pair
