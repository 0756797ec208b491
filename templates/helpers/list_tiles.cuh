// Lists the tiles of a ragged batch or a sparse mask from the most work to the least, by a counting
// sort. Tiles of about equal work come in any order, which no result depends on.
#pragma once

#include "helper_arguments.h"
#include "helpers/teams.cuh"
#include "mask.cuh"
#include "ptx/memory.cuh"
#include "sparse/keep_answers.cuh"

namespace attnjit::kernel {

DEVICE float work_of(const ListTilesArguments& args, const ListedTile& tile) {
  if (!args.runs.tiles) {
    const BandMask<true, true> mask(args.band, tile.sequence, args.key_rows);
    const Columns seen = mask.seen_by(tile.row, args.tile_rows);
    return float(seen.end - seen.begin);
  }
  float work = 0;
  Place place{tile.sequence, int(blockIdx.x % args.listed_heads * args.summed_heads), tile.row, 0};
  NO_UNROLL for (int i = 0; i < args.summed_heads; ++i, ++place.head) {
    work += runs_of(args.runs, args.sequences, place, args.key_rows, args.tile_rows).work;
  }
  return work;
}

// Calls action(tile, bin).
template <class Action>
DEVICE void for_each_listed_tile(const ListTilesArguments& args, Action action) {
  const int segments = args.is_ragged ? args.sequences.segments : 1;
  const int sharers = max(kListThreads >> (32 - __clz(segments - 1)), 4);  // of a segment
  NO_UNROLL for (int i = threadIdx.x / sharers; i < segments; i += kListThreads / sharers) {
    const Sequence sequence = sequence_at(args.sequences, i + blockIdx.x / args.listed_heads);
    const int rows = rows_of(sequence, args.key_rows).slots;
    NO_UNROLL for (int row = threadIdx.x % sharers * args.tile_rows; row < rows;
                   row += sharers * args.tile_rows) {
      const ListedTile tile{sequence, row};
      action(tile, bin_of(work_of(args, tile)));
    }
  }
}

template <class Config>
DEVICE void list_tiles(const ListTilesArguments& args) {
  __shared__ u32 bins[kListThreads];
  __shared__ u32 octaves[kListThreads / kWarpSize];
  if constexpr (Config::kMaskFunction) {
    if (blockIdx.x >= args.lists)
      return keep_answers<Config>(args, blockIdx.x - args.lists, gridDim.x - args.lists);
  }
  const u32 own = threadIdx.x;
  bins[own] = 0;
  octaves[own / kWarpSize] = 0;
  __syncthreads();  // the counts start at zero
  for_each_listed_tile(args, [&](const ListedTile& /*tile*/, u32 bin) {
    ptx::add_shared(&bins[bin], 1);
    ptx::add_shared(&octaves[bin / kWarpSize], 1);
  });
  __syncthreads();  // the counts are complete

  u32 before = 0;
  UNROLL for (u32 i = 0; i < kWarpSize; ++i) {
    before +=
        (i < own / kWarpSize ? octaves[i] : 0) + (i < own % kWarpSize ? bins[own - lane() + i] : 0);
  }
  if (blockIdx.x == 0) {
    u32 tiles = 0;
    UNROLL for (u32 i = 0; i < kWarpSize; ++i) tiles += octaves[i];
    // Only offsets that decrease can give more tiles than the list holds.
    const bool may_split = args.runs.tiles && tiles <= args.list.capacity;
    const Split split =
        may_split ? choose_split(bins[own], tiles, args.list.planes, args.blocks) : Split();
    if (own == 0) *args.list.teams = teams_of(split, min(tiles, args.list.capacity), args.blocks);
  }
  __syncthreads();  // everybody has read the counts
  bins[own] = before;
  __syncthreads();  // each bin holds its first position
  for_each_listed_tile(args, [&](const ListedTile& tile, u32 bin) {
    const u32 position = ptx::add_shared(&bins[bin], 1);
    if (position < args.list.capacity)
      args.list.tiles[blockIdx.x * args.list.capacity + position] = tile;
  });
}

}  // namespace attnjit::kernel
