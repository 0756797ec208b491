// Where a tile's ranges are, and what their bits mean.
#pragma once

#include "indexing/sequence.cuh"

namespace attnjit::kernel {

constexpr int kPartialShift = 16;

DEVICE u32 bits_between(int begin, int end) {
  return ptx::low_bits(max(end, 0)) & ~ptx::low_bits(max(begin, 0));
}

// For BlockRange::strips.
DEVICE u32 shown_strips(u32 strips, bool are_partial) {
  return are_partial ? strips | strips << kPartialShift : strips;
}

// In a packed batch, each segment's tiles start one slot after the last whole tile before it.
DEVICE u32 slot_of(const RangeTable& table, int segment, const Span& rows, int row, u32 tile_rows) {
  return segment * table.segment_step + u32(rows.start + row) / tile_rows;
}

// The reverse, for a slot that is counted through all heads. The tile may have no rows.
DEVICE Place tile_in_slot(const RangeTable& table, const SequenceLayout& layout, bool key_rows,
                          u32 tile_rows, u32 index) {
  const u32 slot = index % table.head_slots;
  const auto first_slot = [&](int segment) {
    return slot_of(table, segment, rows_of(sequence_at(layout, segment), key_rows), 0, tile_rows);
  };
  int segment = 0;
  if (layout.query_starts) {
    NO_UNROLL for (int high = layout.segments - 1; segment < high;) {
      const int middle = high - (high - segment) / 2;
      first_slot(middle) <= slot ? segment = middle : high = middle - 1;
    }
  } else if (table.segment_step != 0) {
    segment = slot / table.segment_step;
  }
  const u32 further = min(slot - first_slot(segment), (1u << 30) / tile_rows);
  return {sequence_at(layout, segment), int(index / table.head_slots), int(further * tile_rows), 0};
}

// Rows outside every sequence, and bad offsets, get another tile's ranges. The band hides them.
DEVICE const TileRanges& ranges_of(const RangeTable& table, const SequenceLayout& layout,
                                   const Place& tile, bool key_rows, u32 tile_rows) {
  const int segment = tile.sequence.index + (layout.query_starts ? 1 : 0);
  const u32 slot = slot_of(table, segment, rows_of(tile.sequence, key_rows), tile.row, tile_rows);
  return table.tiles[tile.head * table.head_step + min(slot, table.head_slots - 1)];
}

}  // namespace attnjit::kernel
