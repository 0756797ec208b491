// Which blocks a tile meets: those that the band and a summarised mask show it, or its split's
// share of them.
#pragma once

#include "indexing/tile_scheduler.cuh"
#include "scores/residue.cuh"
#include "sparse/mask_summary.cuh"

namespace attnjit::kernel {

// A block-sparse mask has ranges of its own, and takes only the heads from here.
struct Extent {
  int first;  // column of the first block, and of the last
  int last;
  int first_head;  // several query heads meet a tile of keys
  int last_head;
  u32 cells;  // as in StripSummary
  int has_values;
};

// A tile that sees nothing still meets one block, all hidden, and needs no path of its own. With a
// summarised mask, the whole warp must ask.
template <class Config>
DEVICE Extent extent_of(const MainloopArguments& mainloop, const Tile& tile) {
  const Splits& splits = mainloop.splits;
  const u32 head_split = Config::kMaySplit ? divide(tile.split, splits.of_columns) : 0;
  Extent extent{0, 0, tile.head, tile.head, ~0u, 0};
  if constexpr (Config::kKeyRows) {
    const u32 heads = mainloop.heads_per_tile;
    const auto head_at = [&](u32 split) {
      return int(tile.head * heads + divide(split * heads, splits.of_heads));
    };
    extent.first_head = head_at(head_split);
    extent.last_head = head_at(head_split + 1) - 1;
  }
  if constexpr (Config::kSparse) return extent;

  Columns seen = Mask<Config>(mainloop.call.band, tile.sequence, Config::kKeyRows)
                     .seen_by(tile.row, Config::kBlockM);
  if constexpr (Config::kSummarised) {
    const Shown shown = shown_to_tile<Config>(
        mainloop, {tile.sequence, extent.first_head, tile.row, 0}, extent.last_head);
    seen = {max(seen.begin, shown.begin), min(seen.end, shown.end)};
    seen = seen.begin < seen.end ? Columns{seen.begin & -kWordColumns, seen.end} : Columns{};
    extent.cells = shown.cells;
    extent.has_values = shown.has_values;
  }
  // Slabs and the sums of dQ start at such multiples.
  if (Config::kEightBit || Config::kOrdered) seen.begin &= -Config::kBlockN;
  u32 begin = 0;
  u32 end = Config::kSingleBlock ? 1 : u32(max(seen.end - 1 - seen.begin, 0)) / Config::kBlockN + 1;
  if constexpr (Config::kMaySplit) {
    const u32 blocks = end;
    const u32 split = tile.split - head_split * splits.of_columns.value;
    begin = divide(split * blocks, splits.of_columns);
    end = divide((split + 1) * blocks, splits.of_columns);
    if (Config::kHasResidue && splits.count.value > 1 &&
        common_fraction<Config>(mainloop, {tile.sequence, tile.head, tile.row, 0}) != 0) {
      // Correcting delta takes a row's whole residue, so the first split does all.
      begin = 0;
      end = split == 0 ? blocks : 0;
    }
    if (begin == end) end = (begin = blocks) + 1;  // its one block lies beyond those that are seen
  }
  extent.first = seen.begin + begin * Config::kBlockN;
  extent.last = seen.begin + (end - 1) * Config::kBlockN;
  return extent;
}

}  // namespace attnjit::kernel
