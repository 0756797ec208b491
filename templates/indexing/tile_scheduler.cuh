// The tile scheduler: the order of a kernel's tiles. A work item is a tile, or two that one block
// does in a row. `advance` deals the items to the blocks of a persistent grid in a fixed way, and a
// grid that draws them from a counter uses `go_to`.
#pragma once

#include "core/base.cuh"
#include "indexing/sequence.cuh"

namespace attnjit::kernel {

struct Tile {
  Sequence sequence;
  int head;
  int row;
  int split = 0;
};

// The scheduler counts a head's splits as heads of their own.
template <class Config>
DEVICE Tile split_tile(const Splits& splits, const Sequence& sequence, u32 head_and_split,
                       int row) {
  if (!Config::kMaySplit) return {sequence, int(head_and_split), row};
  const u32 head = divide(head_and_split, splits.count);
  return {sequence, int(head), row, int(head_and_split - head * splits.count.value)};
}

// The head of the parts that a split tile writes.
DEVICE int part_of(const Splits& splits, const Tile& tile) {
  return tile.head * splits.count.value + tile.split;
}

enum class TileOrder { regular, listed, ordered };

template <class Config, TileOrder kOrder = Config::kOrdered ? TileOrder::ordered
                                           : Config::kRagged || Config::kSparse
                                               ? TileOrder::listed
                                               : TileOrder::regular>
class TileScheduler;

// Rounds of work items go through the blocks forwards and backwards alternately, which evens out a
// rise or fall in their cost. Both steps are odd, so the parities of item and rank tell which way a
// round goes.
DEVICE u32 next_work_item(u32 item, u32 rank, u32 blocks) {
  return item + ((item ^ rank) % 2 ? 2 * rank + 1 : 2 * (blocks - rank) - 1);
}

// For equally long sequences. Heads follow each other, so the blocks that run together share keys
// in L2. Within a head, tiles go last, first, second last, second and so on, and every other head
// goes backwards. Under a causal mask each such pair then costs the same, and is one work item.
// Pairs are too coarse to end on, so the last heads' tiles follow singly, from the longest to the
// shortest. A summarised mask gets that order too, since it is often causal.
template <class Config>
class TileScheduler<Config, TileOrder::regular> {
  static constexpr bool kBanded = Config::kBoundedRight || Config::kSummarised;

 public:
  DEVICE explicit TileScheduler(const MainloopArguments& mainloop)
      : mainloop_(&mainloop), index_(kBanded ? 2 * blockIdx.x : blockIdx.x) {}

  DEVICE bool valid() const { return (kBanded ? index_ / 2 : index_) < grid().work_items; }

  DEVICE bool ends_item() const { return !(kBanded && is_paired() && index_ % 2 == 0); }
  DEVICE void go_to(u32 item) { index_ = kBanded ? 2 * item : item; }

  DEVICE void advance() {
    if constexpr (kBanded) {
      index_ = ends_item() ? 2 * next_work_item(index_ / 2, blockIdx.x, gridDim.x) : index_ + 1;
    } else {
      index_ += gridDim.x;
    }
  }

  DEVICE Tile tile() const {
    const u32 last = grid().tiles_per_head.value - 1;
    // Single tiles count heads fastest, and pairs tiles. A division for each would cost a spill.
    const bool is_single = kBanded && !is_paired();
    const Divisor& across = is_single ? grid().last_heads : grid().tiles_per_head;
    const u32 number = is_single ? index_ / 2 - grid().pairs : index_;
    const u32 slow = divide(number, across);
    const u32 fast = number - slow * across.value;
    const u32 flat_head = is_single ? grid().paired_heads + fast : slow;
    const u32 place = slow % 2 ? last - fast : fast;
    const u32 from_longest = is_single ? slow : place % 2 ? last - place / 2 : place / 2;
    const u32 tile = kBanded && Config::kKeyRows ? from_longest : last - from_longest;
    const int outer = divide(flat_head, grid().inner);
    const int inner = flat_head - outer * grid().inner.value;
    const bool swapped = Config::kBias && grid().batch_is_inner;
    return split_tile<Config>(
        mainloop_->splits, whole_entry(mainloop_->call.sequences, swapped ? inner : outer),
        swapped ? outer : inner, grid().first_row + int(tile) * Config::kBlockM);
  }

 private:
  DEVICE const RegularTiles& grid() const { return mainloop_->regular; }
  DEVICE bool is_paired() const { return index_ / 2 < grid().pairs; }

  const MainloopArguments* mainloop_;
  u32 index_;  // the work item; under a band twice that, plus one for a pair's second tile
};

// For a varlen batch or a sparse mask, whose tiles helpers/list_tiles.cuh has sorted by work. A
// section is a few planes (heads) that run together. Sections go down the sorted list and up it
// alternately, so the work of a tile is always close to that of the one before. The last section
// goes down, and so ends on the shortest tiles.
template <class Config>
class TileScheduler<Config, TileOrder::listed> {
 public:
  DEVICE explicit TileScheduler(const MainloopArguments& mainloop)
      : mainloop_(&mainloop),
        is_heavy_(Config::kSparse && blockIdx.x < list().partitions->heavy.blocks),
        index_(rank()) {}

  DEVICE bool valid() const { return index_ < partition().tiles.value * list().planes; }
  DEVICE bool ends_item() const { return true; }

  // Heavy tiles are drawn first.
  DEVICE void go_to(u32 item) {
    const u32 heavy = list().partitions->usual.first_tile * list().planes;
    is_heavy_ = Config::kSparse && item < heavy;
    index_ = is_heavy_ ? item : item - heavy;
  }

  DEVICE void advance() {
    index_ = next_work_item(index_, rank(), Config::kSparse ? partition().blocks : gridDim.x);
  }

  DEVICE Tile tile() const {
    const Divisor count = partition().tiles;
    const u32 from_end = valid() ? count.value * list().planes - 1 - index_ : 0;
    const u32 steps = divide(from_end, list().section_planes);
    const u32 section = divide(steps, count);
    const u32 step = steps - section * count.value;
    const u32 plane = from_end + (section - steps) * list().section_planes.value;
    const u32 batch = Config::kRagged ? 0 : divide(plane, list().heads);
    Tile tile = split_tile<Config>(mainloop_->splits, whole_entry(mainloop_->call.sequences, batch),
                                   plane - batch * list().heads.value, 0);
    const u32 first = Config::kSparse ? batch * list().batch_step + tile.head * list().head_step +
                                            partition().first_tile
                                      : 0;
    const ListedTile& listed = list().tiles[first + (section % 2 ? step : count.value - 1 - step)];
    if (Config::kRagged) tile.sequence = listed.sequence;
    tile.sequence.is_broken = listed.sequence.is_broken;
    tile.row = listed.row;
    return tile;
  }

 private:
  DEVICE const TileList& list() const { return mainloop_->list; }

  DEVICE const GridPartition& partition() const {
    return is_heavy_ ? list().partitions->heavy : list().partitions->usual;
  }

  DEVICE u32 rank() const { return blockIdx.x - (Config::kSparse ? partition().first_block : 0); }

  const MainloopArguments* mainloop_;
  bool is_heavy_;  // only a sparse mask sets heavy tiles apart
  u32 index_;
};

// For tiles of keys that hand dQ on to each other, and so must be drawn in the order of their keys.
// A few planes take turns, so that a tile starts a few steps after the one that it follows.
template <class Config>
class TileScheduler<Config, TileOrder::ordered> {
 public:
  DEVICE explicit TileScheduler(const MainloopArguments& mainloop) : mainloop_(&mainloop) {}

  DEVICE bool valid() const { return item_ < order().items; }
  DEVICE bool ends_item() const { return true; }
  DEVICE void advance() {}  // such a grid always draws

  // A block's tickets rise, so it counts on from its last round.
  DEVICE void go_to(u32 item) {
    item_ = item;
    NO_UNROLL for (; valid(); ++round_) {
      const u32 planes = started_by(round_) - finished_planes();
      if (item_ - before_ < planes) return;
      before_ += planes;
    }
  }

  DEVICE Tile tile() const {
    const u32 plane = finished_planes() + item_ - before_;
    const u32 batch = divide(plane, order().heads);
    return {whole_entry(mainloop_->call.sequences, batch), int(plane - batch * order().heads.value),
            (round_ - start_of(plane)) * Config::kBlockM};
  }

 private:
  DEVICE const OrderedTiles& order() const { return mainloop_->ordered; }
  DEVICE u32 finished_planes() const { return started_by(round_ - order().tiles_per_plane); }

  DEVICE u32 started_by(int round) const {
    if (round < 0) return 0;
    const u32 planes = order().first_planes + divide(round, order().period) * order().each_period;
    return planes + order().last_planes > order().planes ? order().planes : planes;
  }

  DEVICE int start_of(u32 plane) const {
    const u32 own = min(plane, order().planes - order().last_planes);
    if (own < order().first_planes) return 0;
    return ((own - order().first_planes) / order().each_period + 1) * order().period.value;
  }

  const MainloopArguments* mainloop_;
  u32 item_ = 0;
  int round_ = 0;
  u32 before_ = 0;  // the items of earlier rounds
};

}  // namespace attnjit::kernel
