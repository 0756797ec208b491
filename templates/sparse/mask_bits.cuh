// Cached mask bits: what a mask function says about partial blocks. They are the same for all batch
// entries and heads that share their ranges, so as many as the workspace holds are computed once,
// before the pass.
//
// A line has a word for each lane, and covers one strip in kWordColumns columns. Bit 16 * r + j of
// the word hides the lane's score in its row r and its column j. A range's lines go strip by strip,
// from the multiple of kWordColumns at or before its first column.
#pragma once

#include "functions/calls.cuh"
#include "sparse/ranges.cuh"

namespace attnjit::kernel {

// Such a word, from the bits that call_mask_function gave each lane of the warp.
DEVICE u32 own_hidden_bits(u32 shown_in_own_columns, int own_lane) {
  u32 shown = 0;
  UNROLL for (int pair = 0; pair < 8; ++pair) {
    const u32 both_rows =
        __shfl_sync(kAllLanes, shown_in_own_columns, 4 * pair + own_lane % 4) >> own_lane / 4 * 2;
    shown |= (both_rows & 0x30003) << 2 * pair;
  }
  return ~shown;
}

DEVICE u32* cached_bits_at(const RangeTable& table, const BlockRange& range, int strips, int strip,
                           int column, int own_lane) {
  const u32 line = range.mask_bits +
                   (u32(column) / kWordColumns - u32(range.begin) / kWordColumns) * strips + strip;
  return table.mask_bits + u64(line) * kWarpSize + own_lane;
}

}  // namespace attnjit::kernel
