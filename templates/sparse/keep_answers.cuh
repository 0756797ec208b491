// Writes a tile's answers, for those of its partial runs that fit its share of the workspace.
#pragma once

#include "sparse/answers.cuh"
#include "sparse_arguments.h"

namespace attnjit::kernel {

template <class Config, bool kKeyRows>
DEVICE void write_answers(const RunJob& job, const Place& tile, const Run& run, int lines,
                          u32 earlier_lines) {
  constexpr int kWarps = kClassifyThreads / kWarpSize;
  const int strips = job.tile_rows / kWarpRows;
  NO_UNROLL for (int line = (warp_index() - earlier_lines) % kWarps; line < lines; line += kWarps) {
    const int strip = line % strips;
    const int column = (run.begin / kWordColumns + line / strips) * kWordColumns;
    u32 hidden = run.strips >> strip & 1 ? 0 : ~0u;
    if (run.strips >> strip >> kPartialShift & 1) {
      u32 shown[1];
      ask_mask_function<Config, kKeyRows, kWarpRows>(shown, job.functions, tile.sequence.index,
                                                     tile.head, tile.row + strip * kWarpRows,
                                                     column + 2 * lane());
      hidden = own_hidden_bits(shown[0], lane());
    }
    *answer_at(job.table, run, strips, strip, column, lane()) = hidden;
  }
}

// Every warp goes through all the runs, and takes some lines of each.
template <class Config>
DEVICE void keep_answers(const RunJob& job, const Place& tile) {
  __syncthreads();  // the runs are written
  const TileRuns own = job.table.tiles[blockIdx.x];
  Run* const runs = job.table.runs + (own.last + 1 - own.count);
  u32 used = 0;
  NO_UNROLL for (u32 first = 0; first < own.count; first += kWarpSize) {
    const bool is_partial =
        first + lane() < own.count && runs[first + lane()].strips >> kPartialShift != 0;
    NO_UNROLL for (u32 left = __ballot_sync(kAllLanes, is_partial); left != 0; left &= left - 1) {
      Run& kept = runs[first + __ffs(left) - 1];
      const Run run{kept.begin, kept.end, kept.strips, blockIdx.x * job.answer_lines + used};
      const u32 lines = ((run.end - 1) / kWordColumns + 1 - run.begin / kWordColumns) *
                        (job.tile_rows / kWarpRows);
      if (lines > job.answer_lines - used) continue;
      if (threadIdx.x == 0) kept.answers = run.answers;
      job.key_rows ? write_answers<Config, true>(job, tile, run, lines, used)
                   : write_answers<Config, false>(job, tile, run, lines, used);
      used += lines;
    }
  }
}

}  // namespace attnjit::kernel
