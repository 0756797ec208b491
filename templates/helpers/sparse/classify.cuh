// Finds where a mask function shows anything and where it shows everything, by asking it about
// every score.
#pragma once

#include "functions/calls.cuh"
#include "helpers/sparse/cells.cuh"

namespace attnjit::kernel {

// Rows of one sequence and head, and the columns that they have.
struct MaskRows {
  int sequence;
  int head;
  int begin;
  int end;
  int columns;
  int cell_columns;
};

// One lane calls action(strip, cell, shows_any, shows_all) for each strip of the rows in each cell.
// A warp stays with one strip, so what depends on its rows alone is worked out once.
template <class Config, bool kKeyRows, class Action>
DEVICE void classify(const FunctionInputs& inputs, const MaskRows& rows, const Cells& cells,
                     Action action) {
  constexpr int kWarps = kClassifyThreads / kWarpSize;
  const int strips = round_up(rows.end - rows.begin, kStripRows) / kStripRows;
  const int sharers = max(kWarps / strips, 1);
  NO_UNROLL for (int task = warp_index(); task < strips * sharers; task += kWarps) {
    const int strip = task / sharers;
    const int row = rows.begin + strip * kStripRows;
    const u32 existing_rows = ptx::low_bits(2 * (rows.end - row));
    NO_UNROLL for (int i = task % sharers; i < cells.count; i += sharers) {
      const int begin = (cells.first + i) * rows.cell_columns;
      const int end = min(begin + rows.cell_columns, rows.columns);
      u32 shown = 0;
      u32 hidden = 0;
      NO_UNROLL for (int column = begin + 2 * lane(); column < end; column += kWordColumns) {
        u32 bits[1];
        call_mask_function<Config, kKeyRows, kStripRows>(bits, inputs, rows.sequence, rows.head,
                                                         row, column);
        const u32 existing = existing_rows & (column + 1 < end ? ~0u : 0x55555555);
        shown |= bits[0] & existing;
        hidden |= ~bits[0] & existing;
      }
      const bool any = __any_sync(kAllLanes, shown != 0);
      const bool all = __all_sync(kAllLanes, hidden == 0);
      if (lane() == 0) action(strip, cells.first + i, any, all);
    }
  }
}

}  // namespace attnjit::kernel
