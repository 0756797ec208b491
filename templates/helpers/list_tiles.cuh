// Prepares the tile scheduler's list for a varlen batch or a sparse mask, from the most work to the
// least, by a counting sort. Tiles of about equal work come in any order, which no result depends
// on. It also marks the sequences whose faults sequence_at cannot see: those with a stray page, and
// those that share rows.
#pragma once

#include "abi/helper_arguments.h"
#include "helpers/heavy_tiles.cuh"
#include "helpers/sparse/cache_mask_bits.cuh"
#include "helpers/tickets.cuh"
#include "helpers/tile_bins.cuh"
#include "indexing/mask.cuh"
#include "indexing/pages.cuh"

namespace attnjit::kernel {

DEVICE float work_of(const ListTilesArguments& args, const ListedTile& tile) {
  if (!args.ranges.tiles) {
    const BandMask<true, true> mask(args.band, tile.sequence, args.key_rows);
    const Columns seen = mask.seen_by(tile.row, args.tile_rows);
    return float(max(seen.end - seen.begin, 0));
  }
  float work = 0;
  Place place{tile.sequence, int(blockIdx.x % args.listed_heads * args.summed_heads), tile.row, 0};
  NO_UNROLL for (int i = 0; i < args.summed_heads; ++i, ++place.head) {
    work += ranges_of(args.ranges, args.sequences, place, args.key_rows, args.tile_rows).work;
  }
  return work;
}

// Calls action(segment, rank, ranks) for each segment that this thread shares with others.
template <class Action>
DEVICE void for_each_own_segment(int segments, Action action) {
  const int sharers = max(kListThreads >> (32 - __clz(segments - 1)), 4);
  NO_UNROLL for (int i = threadIdx.x / sharers; i < segments; i += kListThreads / sharers) {
    action(i, threadIdx.x % sharers, sharers);
  }
}

DEVICE bool reads_stray_page(const ListTilesArguments& args, const Sequence& sequence, int rank,
                             int ranks) {
  const BandMask<true, true> mask(args.band, sequence, false);
  return finds_stray_page(args.pages, sequence, mask.begin(0),
                          mask.seen_by(0, sequence.queries.count).end, rank, ranks);
}

// This thread's part of a quick search. Only if any finds something does each look more closely.
DEVICE bool finds_fault(const ListTilesArguments& args) {
  const SequenceLayout& layout = args.sequences;
  bool found = !offsets_of(layout, args.key_rows).shared_rows(threadIdx.x, kListThreads).is_empty();
  if (layout.is_paged) {
    for_each_own_segment(layout.segments, [&](int segment, int rank, int ranks) {
      found |= reads_stray_page(args, sequence_at(layout, segment), rank, ranks);
    });
  }
  return found;
}

// Where bad offsets make segments overlap: all rows of those segments. Listed one by one, their
// tiles could overflow the list.
DEVICE RowRange tangled_rows(const Offsets& offsets) {
  const RowRange shared = offsets.shared_rows(0, 1);
  if (!offsets.starts || shared.is_empty()) return shared;
  RowRange tangled = shared;
  NO_UNROLL for (int segment = 0; segment < offsets.segments; ++segment) {
    int is_broken = 0;
    const Span span = offsets.span_of(segment, is_broken);
    if (shared.meets(span)) tangled.include(span.start, span.start + span.slots);
  }
  return tangled;
}

struct Faults {
  bool any;
  RowRange tangled;
};

// One more segment than the batch has stands for the tangled rows.
DEVICE Sequence listed_sequence(const ListTilesArguments& args, const Faults& faults, int segment) {
  const SequenceLayout& layout = args.sequences;
  if (segment == layout.segments) {
    const Span rows{faults.tangled.begin, 0, faults.tangled.end - faults.tangled.begin};
    return {0, 0, args.key_rows ? Span{} : rows, args.key_rows ? rows : Span{}, 1};
  }
  Sequence sequence = sequence_at(layout, segment);
  if (!faults.any) return sequence;
  if (faults.tangled.meets(rows_of(sequence, args.key_rows))) return {};
  if (layout.is_paged) sequence.is_broken |= reads_stray_page(args, sequence, 0, 1);
  return sequence;
}

// Calls action(tile, bin).
template <class Action>
DEVICE void for_each_listed_tile(const ListTilesArguments& args, const Faults& faults,
                                 Action action) {
  const int segments = args.is_ragged ? args.sequences.segments + !faults.tangled.is_empty() : 1;
  for_each_own_segment(segments, [&](int segment, int rank, int ranks) {
    const Sequence sequence =
        listed_sequence(args, faults, segment + blockIdx.x / args.listed_heads);
    const int rows = rows_of(sequence, args.key_rows).slots;
    NO_UNROLL for (int row = rank * args.tile_rows; row < rows; row += ranks * args.tile_rows) {
      ListedTile tile{sequence, row};
      const float work = work_of(args, tile);
      tile.sequence.is_broken |= !(work >= 0);
      action(tile, bin_of(fmaxf(work, 0)));
    }
  });
}

// Once the tiles are counted.
DEVICE void partition_grid(const ListTilesArguments& args, const TileBins& bins) {
  const u32 tiles = bins.total();
  // Only offsets that change meanwhile can give more tiles than the list holds.
  const bool may_partition = args.ranges.tiles && tiles <= args.list.capacity;
  const HeavyTiles heavy = may_partition ? choose_heavy_tiles(bins.counts[threadIdx.x], tiles,
                                                              args.list.planes, args.blocks)
                                         : HeavyTiles();
  if (threadIdx.x == 0)
    *args.list.partitions = partitions_of(heavy, min(tiles, args.list.capacity), args.blocks);
}

template <class Config>
DEVICE void list_tiles(const ListTilesArguments& args) {
  __shared__ TileBins bins;
  if constexpr (Config::kMaskFunction) {
    if (blockIdx.x >= args.lists)
      return cache_mask_bits<Config>(args, blockIdx.x - args.lists, gridDim.x - args.lists);
  }
  clear_in_passing(args.tickets);
  bins.clear();
  Faults faults{__syncthreads_or(finds_fault(args)) != 0, {}};  // the counts then start at zero
  if (faults.any) faults.tangled = tangled_rows(offsets_of(args.sequences, args.key_rows));
  // The first round counts and the second places. They share their code, whose loading takes most
  // of this kernel's time.
  NO_UNROLL for (int round = 0; round < 2; ++round) {
    if (round == 1) {
      __syncthreads();  // the counts are complete
      if (blockIdx.x == 0) partition_grid(args, bins);
      bins.start_placing();
    }
    for_each_listed_tile(args, faults, [&](const ListedTile& tile, u32 bin) {
      const u32 position = bins.add(bin, round == 0);
      if (round == 1 && position < args.list.capacity)
        args.list.tiles[blockIdx.x * args.list.capacity + position] = tile;
    });
  }
}

}  // namespace attnjit::kernel
