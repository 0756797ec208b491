// Finds where a mask function shows anything and where it shows everything, by asking it about
// every score.
#pragma once

#include "sparse/cells.cuh"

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
  const int strips = round_up(rows.end - rows.begin, kWarpRows) / kWarpRows;
  const int sharers = max(kWarps / strips, 1);
  NO_UNROLL for (int piece = warp_index(); piece < strips * sharers; piece += kWarps) {
    const int strip = piece / sharers;
    NO_UNROLL for (int i = piece % sharers; i < cells.count; i += sharers) {
      const int begin = (cells.first + i) * rows.cell_columns;
      const int end = min(begin + rows.cell_columns, rows.columns);
      bool any = false;
      bool all = true;
      NO_UNROLL for (int first = begin; first < end; first += 2 * kWarpSize) {
        UNROLL for (int n = 0; n < 2 * kWarpRows; ++n) {
          const int row = min(rows.begin + strip * kWarpRows + n / 2, rows.end - 1);
          const int column = min(first + n % 2 * kWarpSize + lane(), end - 1);
          const bool shows = Config::Functions::mask(
              inputs, rows.sequence, rows.head, kKeyRows ? column : row, kKeyRows ? row : column);
          any |= shows;
          all &= shows;
        }
      }
      any = __any_sync(kAllLanes, any);
      all = __all_sync(kAllLanes, all);
      if (lane() == 0) action(strip, cells.first + i, any, all);
    }
  }
}

}  // namespace attnjit::kernel
