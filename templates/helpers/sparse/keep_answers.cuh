// Writes the answers for those of a tile's partial runs that fit its share of the workspace. Warps
// of as many different blocks share a tile, since a few tiles may have most of the work.
#pragma once

#include "abi/helper_arguments.h"
#include "sparse/answers.cuh"

namespace attnjit::kernel {

constexpr int kAnswerSharers = kListThreads / kWarpSize;

// A warp stays with one strip, so what depends on its rows alone is worked out once.
template <class Config, bool kKeyRows>
DEVICE void write_answers(const ListTilesArguments& args, const Place& tile, const Run& run,
                          int sharer) {
  const int strips = args.tile_rows / kWarpRows;
  const int strip = sharer % strips;
  const int ways = kAnswerSharers / strips;
  if (sharer >= ways * strips) return;
  const int first_word = run.begin / kWordColumns;
  const int own_word = first_word + (sharer / strips + ways - first_word % ways) % ways;
  NO_UNROLL for (int column = own_word * kWordColumns; column < run.end;
                 column += ways * kWordColumns) {
    u32 shown[1];
    ask_mask_function<Config, kKeyRows, kWarpRows>(shown, args.functions, tile.sequence.index,
                                                   tile.head, tile.row + strip * kWarpRows,
                                                   column + 2 * lane());
    const u32 hidden = own_hidden_bits(shown[0], lane());
    *answer_at(args.runs, run, strips, strip, column, lane()) =
        run.strips >> strip >> kPartialShift & 1 ? hidden
        : run.strips >> strip & 1                ? 0
                                                 : ~0u;
  }
}

// For the `block`-th of as many blocks as there are slots.
template <class Config>
DEVICE void keep_answers(const ListTilesArguments& args, u32 block, u32 blocks) {
  const u64 item = u64(warp_index()) * blocks + block;
  const u32 slot = item / kAnswerSharers;
  const int sharer = item % kAnswerSharers;
  const Place tile = tile_in_slot(args.runs, args.sequences, args.key_rows, args.tile_rows, slot);
  const TileRuns own = args.runs.tiles[slot];
  Run* const runs = args.runs.runs + (own.last + 1 - own.count);
  u32 used = 0;
  NO_UNROLL for (u32 first = 0; first < own.count; first += kWarpSize) {
    const bool is_partial =
        first + lane() < own.count && runs[first + lane()].strips >> kPartialShift != 0;
    NO_UNROLL for (u32 left = __ballot_sync(kAllLanes, is_partial); left != 0; left &= left - 1) {
      Run& kept = runs[first + __ffs(left) - 1];
      const Run run{kept.begin, kept.end, kept.strips, slot * args.answer_lines + used};
      const u32 lines = ((run.end - 1) / kWordColumns + 1 - run.begin / kWordColumns) *
                        (args.tile_rows / kWarpRows);
      if (lines > args.answer_lines - used) continue;
      if (sharer == 0 && lane() == 0) kept.answers = run.answers;
      args.key_rows ? write_answers<Config, true>(args, tile, run, sharer)
                    : write_answers<Config, false>(args, tile, run, sharer);
      used += lines;
    }
  }
}

}  // namespace attnjit::kernel
