// Turns a tile's cells into its ranges. A cell is a word like BlockRange::strips, for a range of
// columns.
#pragma once

#include "helpers/sparse/cells.cuh"
#include "indexing/mask.cuh"
#include "sparse/ranges.cuh"

namespace attnjit::kernel {

class RangeWriter {
 public:
  DEVICE explicit RangeWriter(const RangeJob& job)
      : tile(tile_in_slot(job.table, job.sequences, job.key_rows, job.tile_rows, blockIdx.x)),
        row_end(min(tile.row + job.tile_rows, rows_of(tile.sequence, job.key_rows).count)),
        seen(BandMask<true, true>(job.band, tile.sequence, job.key_rows)
                 .seen_by(tile.row, job.tile_rows)),
        first_cell(divide(seen.begin, job.cell)),
        cell_end(seen.begin < seen.end ? int(divide(seen.end - 1, job.cell)) + 1 : first_cell),
        job_(job) {}

  // `fill(cells)` sets the bits of some cells. The ranges go from `first` on, and must fit in
  // `room` unless the mask function alone decides what is shown.
  template <class Fill>
  DEVICE void write(u32 first, u32 room, Fill fill) {
    first_ = first;
    most_ = room - 1;
    for_each_chunk(first_cell, cell_end, fill, [&](const Cells& cells) { append(cells); });
    if (threadIdx.x == 0) finish();
  }

  const Place tile;
  const int row_end;
  const Columns seen;  // through the band
  const int first_cell;
  const int cell_end;
  bool is_broken = false;  // as the first thread has it

 private:
  DEVICE BlockRange* ranges() const { return job_.table.ranges + first_; }

  DEVICE int column_of(int cell) const {
    return min(max(cell * int(job_.cell.value), seen.begin), round_up(seen.end, kStepDepth));
  }

  DEVICE void append(const Cells& cells) {
    NO_UNROLL for (int i = lane(); i - lane() < cells.count; i += kWarpSize) {
      const u32 strips = cells.at(i);
      const bool starts = strips != 0 && strips != cells.at(i - 1);
      const u32 own = rank_in_warp(starts, count_) + starts;
      if (starts && own <= most_) {
        ranges()[own].begin = column_of(cells.first + i);
        ranges()[own].strips = strips;
        ranges()[own].mask_bits = kNoMaskBits;
      }
      if (strips != 0 && strips != cells.at(i + 1) && own <= most_)
        ranges()[own].end = column_of(cells.first + i + 1);
      rank_in_warp(strips != 0, shown_cells_);
    }
  }

  // If the ranges do not fit, the last leaves all the rest to the function.
  DEVICE void finish() const {
    const u32 count = min(count_, most_);
    ranges()[0] = {0, 0, 0, kNoMaskBits};
    if (count_ > most_) {
      ranges()[count].end = column_of(cell_end);
      ranges()[count].strips = ~0u;
    }
    job_.table.tiles[blockIdx.x] = {first_ + count, count, ranges()[min(count, 1u)].begin,
                                    is_broken ? not_a_number() : float(shown_cells_)};
  }

  const RangeJob& job_;
  u32 first_ = 0;
  u32 most_ = 0;
  u32 count_ = 0;
  u32 shown_cells_ = 0;
};

}  // namespace attnjit::kernel
