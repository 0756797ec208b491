// Where a tile's runs are, and what their bits mean.
#pragma once

#include "sequence.cuh"

namespace attnjit::kernel {

constexpr int kPartialShift = 16;

DEVICE u32 bits_between(int begin, int end) {
  return ptx::low_bits(max(end, 0)) & ~ptx::low_bits(max(begin, 0));
}

// For Run::strips.
DEVICE u32 shown_strips(u32 strips, bool are_partial) {
  return are_partial ? strips | strips << kPartialShift : strips;
}

// In a packed batch, each segment's tiles start one slot after the last whole tile before it.
DEVICE u32 slot_of(const RunTable& table, int segment, const Span& rows, int row, u32 tile_rows) {
  return segment * table.segment_step + u32(rows.start + row) / tile_rows;
}

// Rows outside every sequence, and bad offsets, get another tile's runs. The band hides them.
DEVICE const TileRuns& runs_of(const RunTable& table, const SequenceLayout& layout,
                               const Place& tile, bool key_rows, u32 tile_rows) {
  const int segment = tile.sequence.index + (layout.query_starts ? 1 : 0);
  const u32 slot = slot_of(table, segment, rows_of(tile.sequence, key_rows), tile.row, tile_rows);
  return table.tiles[tile.head * table.head_step + min(slot, table.head_slots - 1)];
}

}  // namespace attnjit::kernel
