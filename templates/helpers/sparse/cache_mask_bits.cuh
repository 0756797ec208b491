// Caches the mask bits of those of a tile's partial ranges that fit its share of the workspace. A
// tile is spread over warps of different blocks, since a few tiles may have most of the work.
#pragma once

#include "abi/helper_arguments.h"
#include "sparse/mask_bits.cuh"

namespace attnjit::kernel {

constexpr int kMaskBitsWarps = kListThreads / kWarpSize;

// A warp stays with one strip, so what depends on its rows alone is worked out once.
template <class Config, bool kKeyRows>
DEVICE void write_mask_bits(const ListTilesArguments& args, const Place& tile,
                            const BlockRange& range, int sharer) {
  const int strips = args.tile_rows / kStripRows;
  const int strip = sharer % strips;
  const int ways = kMaskBitsWarps / strips;
  if (sharer >= ways * strips) return;
  const int first_word = range.begin / kWordColumns;
  const int own_word = first_word + (sharer / strips + ways - first_word % ways) % ways;
  NO_UNROLL for (int column = own_word * kWordColumns; column < range.end;
                 column += ways * kWordColumns) {
    u32 shown[1];
    call_mask_function<Config, kKeyRows, kStripRows>(shown, args.functions, tile.sequence.index,
                                                     tile.head, tile.row + strip * kStripRows,
                                                     column + 2 * lane());
    const u32 hidden = own_hidden_bits(shown[0], lane());
    *cached_bits_at(args.ranges, range, strips, strip, column, lane()) =
        range.strips >> strip >> kPartialShift & 1 ? hidden
        : range.strips >> strip & 1                ? 0
                                                   : ~0u;
  }
}

// For the `block`-th of as many blocks as there are slots.
template <class Config>
DEVICE void cache_mask_bits(const ListTilesArguments& args, u32 block, u32 blocks) {
  const u64 item = u64(warp_index()) * blocks + block;
  const u32 slot = item / kMaskBitsWarps;
  const int sharer = item % kMaskBitsWarps;
  const Place tile = tile_in_slot(args.ranges, args.sequences, args.key_rows, args.tile_rows, slot);
  const TileRanges own = args.ranges.tiles[slot];
  BlockRange* const ranges = args.ranges.ranges + (own.last + 1 - own.count);
  u32 used = 0;
  NO_UNROLL for (u32 first = 0; first < own.count; first += kWarpSize) {
    const bool is_partial =
        first + lane() < own.count && ranges[first + lane()].strips >> kPartialShift != 0;
    NO_UNROLL for (u32 left = __ballot_sync(kAllLanes, is_partial); left != 0; left &= left - 1) {
      BlockRange& kept = ranges[first + __ffs(left) - 1];
      const BlockRange range{kept.begin, kept.end, kept.strips, slot * args.mask_lines + used};
      const u32 lines = ((range.end - 1) / kWordColumns + 1 - range.begin / kWordColumns) *
                        (args.tile_rows / kStripRows);
      if (lines > args.mask_lines - used) continue;
      if (sharer == 0 && lane() == 0) kept.mask_bits = range.mask_bits;
      args.key_rows ? write_mask_bits<Config, true>(args, tile, range, sharer)
                    : write_mask_bits<Config, false>(args, tile, range, sharer);
      used += lines;
    }
  }
}

}  // namespace attnjit::kernel
