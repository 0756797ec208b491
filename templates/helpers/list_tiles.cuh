// Lists the tiles of a ragged batch from the most work to the least, by a counting sort in one
// block. Tiles of about equal work come in any order, which no result depends on.
#pragma once

#include "helper_arguments.h"
#include "mask.cuh"
#include "ptx/memory.cuh"

namespace attnjit::kernel {

// Calls action(tile, bin). A quad shares each segment. There are 32 bins for each doubling of work.
template <class Action>
DEVICE void for_each_ragged_tile(const ListTilesArguments& args, Action action) {
  NO_UNROLL for (int segment = threadIdx.x / 4; segment < args.sequences.segments;
                 segment += kListThreads / 4) {
    const Sequence sequence = sequence_at(args.sequences, segment);
    const BandMask<true, true> mask(args.band, sequence, args.key_rows);
    const int rows = rows_of(sequence, args.key_rows).slots;
    NO_UNROLL for (int row = lane_in_quad() * args.tile_rows; row < rows;
                   row += 4 * args.tile_rows) {
      const Columns seen = mask.seen_by(row, args.tile_rows);
      const auto work = float(max(seen.end - seen.begin, 1));
      action(ListedTile{sequence, row}, (__float_as_uint(0x1p30f) - __float_as_uint(work)) >> 18);
    }
  }
}

template <class Config>
DEVICE void list_tiles(const ListTilesArguments& args) {
  __shared__ u32 bins[kListThreads];
  __shared__ u32 octaves[kListThreads / kWarpSize];
  const u32 own = threadIdx.x;
  bins[own] = 0;
  octaves[own / kWarpSize] = 0;
  __syncthreads();  // the counts start at zero
  for_each_ragged_tile(args, [&](const ListedTile& /*tile*/, u32 bin) {
    ptx::add_shared(&bins[bin], 1);
    ptx::add_shared(&octaves[bin / kWarpSize], 1);
  });
  __syncthreads();  // the counts are complete

  u32 before = 0;
  UNROLL for (u32 i = 0; i < kWarpSize; ++i) {
    before +=
        (i < own / kWarpSize ? octaves[i] : 0) + (i < own % kWarpSize ? bins[own - lane() + i] : 0);
  }
  // Only offsets that decrease can give more tiles than the list holds.
  if (own == kListThreads - 1) *args.list.count = divisor_of(min(before, args.list.capacity));
  __syncthreads();  // everybody has read the counts
  bins[own] = before;
  __syncthreads();  // each bin holds its first position
  for_each_ragged_tile(args, [&](const ListedTile& tile, u32 bin) {
    const u32 position = ptx::add_shared(&bins[bin], 1);
    if (position < args.list.capacity) args.list.tiles[position] = tile;
  });
}

}  // namespace attnjit::kernel
