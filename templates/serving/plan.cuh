// Plans a step from its lengths on the device: which tiles each sequence has, into how many splits
// its keys are cut, and in which order the forward draws them. The first block does that. The
// others meanwhile search the page table for pages outside the pool.
//
// Tiles are sorted by their work, from the most to the least, by a counting sort. Tiles of about
// equal work come in any order, which no result depends on.
#pragma once

#include "helpers/list_tiles.cuh"
#include "serving/split_choice.cuh"

namespace attnjit::kernel {
namespace serving {

static_assert(kPlanThreads == kListThreads, "for_each_own_segment deals to so many threads");

// A batch's segments, and after them the rows that bad offsets have tangled.
class Segments {
 public:
  // For the whole block.
  DEVICE explicit Segments(const ServingArguments& args) : args_(args) {
    const Offsets offsets = offsets_of(layout(), false);
    if (__syncthreads_or(!offsets.shared_rows(threadIdx.x, kPlanThreads).is_empty()))
      tangled_ = tangled_rows(offsets);
  }

  DEVICE int count() const {
    return has_key_indices() ? args_.sequences : layout().segments + !tangled_.is_empty();
  }

  DEVICE Sequence operator[](int segment) const {
    if (has_key_indices()) {
      const Divisor& queries = args_.queries;
      Sequence query = whole_entry(layout(), divide(segment, queries));
      query.queries = {int(segment - query.batch * queries.value), 1, 1};
      return query;
    }
    if (segment == layout().segments)
      return {0, 0, {tangled_.begin, 0, tangled_.end - tangled_.begin}, {}, 1};
    const Sequence sequence = sequence_at(layout(), segment);
    return tangled_.meets(sequence.queries) ? Sequence{} : sequence;
  }

 private:
  DEVICE const SequenceLayout& layout() const { return args_.call.sequences; }
  DEVICE bool has_key_indices() const { return args_.key_indices.data != nullptr; }

  const ServingArguments& args_;
  RowRange tangled_{};
};

// A sequence's packed rows, cut into tiles.
class SequenceTiles {
 public:
  DEVICE SequenceTiles(const ServingArguments& args, const Sequence& sequence)
      : args_(args),
        sequence_(sequence),
        mask_(args.call.band, sequence, false),
        rows_(sequence.queries.slots * args.call.heads.gqa_ratio.value) {}

  DEVICE u32 rows() const { return rows_; }
  DEVICE u32 count() const { return divide(rows_ + args_.tile_rows.value - 1, args_.tile_rows); }

  DEVICE PlannedTile whole(u32 tile) const {
    const Divisor& ratio = args_.call.heads.gqa_ratio;
    const int first_row = tile * args_.tile_rows.value;
    const int rows = min(rows_ - first_row, args_.tile_rows.value);
    const int first_query = divide(first_row, ratio);
    const int end =
        mask_.seen_by(first_query, divide(first_row + rows - 1, ratio) + 1 - first_query).end;
    const int begin = mask_.begin(first_query);
    return {sequence_, first_row, rows, begin < end ? begin : 0, begin < end ? end : 0, 0, 0, 1};
  }

  DEVICE u32 blocks_of(const PlannedTile& tile) const {
    return block_of(max(tile.end_key - 1, tile.first_key)) + 1 - block_of(tile.first_key);
  }

  // A split that is left no block gets one beyond the keys that the tile sees.
  DEVICE PlannedTile split_of(PlannedTile tile, u32 split, u32 splits) const {
    if (splits == 1) return tile;
    const u32 blocks = blocks_of(tile);
    const u32 first = block_of(tile.first_key);
    const auto key_at = [&](u32 block) { return int((first + block) * args_.block_keys.value); };
    const u32 begin = split * blocks / splits;
    const u32 end = (split + 1) * blocks / splits;
    tile.first_key = begin < end ? max(tile.first_key, key_at(begin)) : key_at(blocks);
    tile.end_key = begin < end ? min(tile.end_key, key_at(end)) : key_at(blocks);
    tile.split = split;
    tile.splits = splits;
    return tile;
  }

  // Work rises or falls steadily along a sequence, so its two ends stand for all tiles.
  DEVICE SequenceWork work() const {
    if (rows_ == 0) return {};
    const auto first = float(blocks_of(whole(0)));
    const auto last = float(blocks_of(whole(count() - 1)));
    const auto heads = float(args_.key_heads.value);
    return {heads * float(rows_), heads * float(count()), fmaxf(first, last), (first + last) / 2};
  }

 private:
  DEVICE u32 block_of(int key) const { return divide(key, args_.block_keys); }

  const ServingArguments& args_;
  Sequence sequence_;
  BandMask<true, true> mask_;
  u32 rows_;
};

DEVICE void find_stray_pages(const ServingArguments& args) {
  const Call& call = args.call;
  NO_UNROLL for (int index = blockIdx.x - 1; index < args.sequences; index += gridDim.x - 1) {
    const Sequence sequence =
        sequence_at(call.sequences, index + (call.sequences.query_starts != nullptr));
    const BandMask<true, true> mask(call.band, sequence, false);
    const int found = __syncthreads_or(finds_stray_page(call.pages, sequence, mask.begin(0),
                                                        mask.seen_by(0, sequence.queries.count).end,
                                                        threadIdx.x, kPlanThreads));
    if (threadIdx.x == 0) args.stray_pages[index] = found;
  }
}

// The prompts' queue has the first half of the bins. Each half goes down from 2^16 blocks.
constexpr u32 kQueueBins = kPlanThreads / 2;

DEVICE u32 bin_for(bool is_prompt, u32 blocks) {
  return (is_prompt ? 0 : kQueueBins) + min(bin_of(float(blocks) * 0x1p14f), kQueueBins - 1);
}

struct PlanMemory {
  SequenceWork works[kPlanThreads];
  u32 first_slots[kPlanThreads];
  u32 used_slots;
  TileBins bins;
  SplitChoiceMemory choice;
};

// Calls action(tile, bin). Tiles that read the same keys come from neighbouring threads, and so
// stay together in the list, and in L2.
template <class Action>
DEVICE void for_each_planned_tile(const ServingArguments& args, const Segments& segments,
                                  const PlanMemory& memory, const SplitChoice& choice,
                                  Action action) {
  for_each_own_segment(segments.count(), [&](int segment, int rank, int ranks) {
    const u32 splits = choice.splits_any ? choice.splits_of(memory.works[segment]) : 1;
    // Most threads have no tile, and would only hold up those that do.
    if (segment < kPlanThreads &&
        float(rank * args.key_heads.value) >= memory.works[segment].tiles * float(splits))
      return;
    const SequenceTiles tiles(args, segments[segment]);
    const u32 count = tiles.count();
    NO_UNROLL for (u32 i = rank; i < count * splits; i += ranks) {
      const u32 split = splits == 1 ? 0 : i / count;
      PlannedTile tile = tiles.split_of(tiles.whole(i - split * count), split, splits);
      if (splits > 1) tile.first_slot = memory.first_slots[segment];
      action(tile, bin_for(choice.prompt_blocks > 0 && count > 1, tiles.blocks_of(tile)));
    }
  });
}

// For a warp, whose first lane knows the count of the prompts' tiles.
DEVICE void write_plan(const ServingArguments& args, const SplitChoice& choice, u32 of_prompts,
                       u32 tiles) {
  // Only offsets that change meanwhile can give more tiles than the list holds.
  tiles = min(tiles, args.capacity);
  of_prompts = min(of_prompts, tiles);
  const u32 heads = args.key_heads.value;
  if (lane() > 0) return;
  *args.plan = {{0, 0, of_prompts * heads},
                {0, of_prompts, (tiles - of_prompts) * heads},
                choice.prompt_blocks,
                0,
                choice.splits_any};
}

DEVICE void plan_tiles(const ServingArguments& args) {
  __shared__ PlanMemory memory;
  const u32 own = threadIdx.x;
  // The lengths are on their way while the offsets are checked.
  if (const int* const lengths = args.call.sequences.key_lengths;
      lengths && int(own) < args.sequences)
    ptx::prefetch_to_l2(lengths + own);
  memory.bins.clear();
  memory.used_slots = 0;
  const Segments segments(args);

  BatchWork batch{};
  memory.works[own] = {};
  NO_UNROLL for (int segment = own; segment < segments.count(); segment += kPlanThreads) {
    const SequenceWork work = SequenceTiles(args, segments[segment]).work();
    batch.add(work, work.tiles > float(args.key_heads.value));
    if (segment < kPlanThreads) memory.works[segment] = work;
  }
  const SplitChoice choice =
      choose_splits(args, memory.choice, batch, memory.works, segments.count());
  const SequenceWork& work = memory.works[own];
  if (const u32 splits = choice.splits_any ? choice.splits_of(work) : 1; splits > 1)
    memory.first_slots[own] = ptx::add_shared(&memory.used_slots, u32(work.rows) * splits);

  // The first round counts and the second places. They share their code, whose loading takes much
  // of this kernel's time.
  NO_UNROLL for (int round = 0; round < 2; ++round) {
    if (round == 1) {
      __syncthreads();  // the counts are complete
      const u32 before = memory.bins.start_placing();
      if (own / kWarpSize == kQueueBins / kWarpSize)
        write_plan(args, choice, before, memory.bins.total());
    }
    for_each_planned_tile(args, segments, memory, choice, [&](const PlannedTile& tile, u32 bin) {
      const u32 position = memory.bins.add(bin, round == 0);
      if (round == 1 && position < args.capacity) args.tiles[position] = tile;
    });
  }
}

}  // namespace serving

template <class Config>
DEVICE void plan_serving(const ServingArguments& args) {
  blockIdx.x == 0 ? serving::plan_tiles(args) : serving::find_stray_pages(args);
}

}  // namespace attnjit::kernel
