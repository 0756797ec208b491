// For helpers that give each warp a row at a time.
#pragma once

#include "abi/helper_arguments.h"
#include "core/fragment.cuh"
#include "core/view.cuh"

namespace attnjit::kernel {

// Calls action(outer index, row) for this warp's share of the grid's.
template <class Action>
DEVICE void for_each_warp_row(const OuterAxes& axes, int rows, Action action) {
  const u32 warp = blockIdx.x * kHelperWarps + warp_index();
  const u32 warps = gridDim.x * kHelperWarps;
  // The two are kept apart because their product can pass 2^32.
  u32 outer = 0;
  NO_UNROLL for (u32 row = warp;; row += warps) {
    outer += row / rows;
    row %= rows;
    if (outer >= count_of(axes)) return;
    action(OuterIndex(outer, axes), int(row));
  }
}

template <class T = char>
DEVICE T* address(const StridedView& view, const OuterIndex& at, int row) {
  return address<T>(view, at.batch, at.group, at.head, row);
}

}  // namespace attnjit::kernel
