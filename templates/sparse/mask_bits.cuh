// Mask bits: what a mask function says about partial blocks, or a mask tensor about all. They are
// the same for many batch entries and heads, so a helper works them out once, before the pass.
//
// A line has a word for each lane, and covers one strip in kWordColumns columns. Each byte is a
// step of 16 columns. A range's lines go strip by strip, from the multiple of kWordColumns at or
// before its first column.
#pragma once

#include "functions/calls.cuh"
#include "sparse/ranges.cuh"

namespace attnjit::kernel {

// The bit that hides a lane's score in its row r and its column j.
DEVICE u32 hiding_bit(int r, int j) { return 1u << (j % 16 / 4 * 8 + 4 * r + j % 4); }

// Of its word, before those of a column that starts a step.
DEVICE u32 bits_before(int column) { return u32(column) % kWordColumns / 2; }

// Such a word, from the bits that call_mask_function gave each lane of the warp.
DEVICE u32 own_hidden_bits(u32 shown_in_own_columns, int own_lane) {
  u32 shown = 0;
  UNROLL for (int pair = 0; pair < 8; ++pair) {
    const u32 both_rows =
        __shfl_sync(kAllLanes, shown_in_own_columns, 4 * pair + own_lane % 4) >> own_lane / 4 * 2;
    shown |= ((both_rows & 3) | (both_rows >> 12 & 0x30)) << (pair / 2 * 8 + pair % 2 * 2);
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
