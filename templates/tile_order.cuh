// The order in which a block of a persistent grid visits tiles. It is fixed, so the grid needs no
// shared counter.
#pragma once

#include "base.cuh"
#include "sequence.cuh"

namespace attnjit::kernel {

struct Tile {
  Sequence sequence;
  int head;
  int row;
};

template <class Config, bool kListed = Config::kRagged || Config::kSparse>
class TileCursor;

// Heads follow each other, so the blocks that run together share keys in L2. Within a head, tiles
// go last, first, second last, second and so on, and every other head goes backwards. Under a
// causal mask each pair then costs the same.
template <class Config>
class TileCursor<Config, false> {
 public:
  DEVICE explicit TileCursor(const Pipeline& pipeline)
      : pipeline_(&pipeline), index_(grid().paired_tiles ? 2 * blockIdx.x : blockIdx.x) {}

  DEVICE bool valid() const { return index_ < grid().tiles; }

  DEVICE void advance() {
    if (index_ >= grid().paired_tiles) {
      index_ += gridDim.x;
    } else if (index_ % 2 == 0) {
      ++index_;
    } else {
      index_ += 2 * gridDim.x - 1;
      if (index_ >= grid().paired_tiles) index_ = grid().paired_tiles + blockIdx.x;
    }
  }

  DEVICE Tile tile() const {
    const u32 last = grid().tiles_per_head.value - 1;
    const u32 flat_head = divide(index_, grid().tiles_per_head);
    const u32 in_head = index_ - flat_head * grid().tiles_per_head.value;
    const u32 turn = flat_head % 2 ? last - in_head : in_head;
    const u32 tile = turn % 2 ? turn / 2 : last - turn / 2;
    const int outer = divide(flat_head, grid().inner);
    const int inner = flat_head - outer * grid().inner.value;
    const bool swapped = Config::kBias && grid().batch_is_inner;
    return {whole_entry(pipeline_->call.sequences, swapped ? inner : outer),
            swapped ? outer : inner, grid().first_row + int(tile) * Config::kBlockM};
  }

 private:
  DEVICE const RegularTiles& grid() const { return pipeline_->regular; }

  const Pipeline* pipeline_;
  u32 index_;
};

// Sections of planes go down the sorted list and up it in turn, so the work of a tile is always
// close to that of the one before. Dealing them to the blocks forwards and backwards in turn then
// evens out the rise or fall. The last section goes down, and so ends on the shortest tiles.
template <class Config>
class TileCursor<Config, true> {
 public:
  DEVICE explicit TileCursor(const Pipeline& pipeline) : pipeline_(&pipeline), index_(rank()) {}

  DEVICE bool valid() const { return index_ < team().tiles.value * list().planes; }

  // Both steps are odd, so the index's parity tells which way this round goes.
  DEVICE void advance() {
    index_ += (index_ ^ rank()) % 2
                  ? 2 * rank() + 1
                  : 2 * ((Config::kSparse ? team().blocks : gridDim.x) - rank()) - 1;
  }

  DEVICE Tile tile() const {
    const Divisor count = team().tiles;
    const u32 from_end = valid() ? count.value * list().planes - 1 - index_ : 0;
    const u32 steps = divide(from_end, list().section_planes);
    const u32 section = divide(steps, count);
    const u32 step = steps - section * count.value;
    const u32 plane = from_end + (section - steps) * list().section_planes.value;
    const u32 batch = Config::kRagged ? 0 : divide(plane, list().heads);
    const u32 head = plane - batch * list().heads.value;
    const u32 first = Config::kSparse
                          ? batch * list().batch_step + head * list().head_step + team().first_tile
                          : 0;
    const ListedTile& listed = list().tiles[first + (section % 2 ? step : count.value - 1 - step)];
    return {Config::kRagged ? listed.sequence : whole_entry(pipeline_->call.sequences, batch),
            int(head), listed.row};
  }

 private:
  DEVICE const TileList& list() const { return pipeline_->list; }

  // Only a sparse mask gets a heavy team.
  DEVICE const Team& team() const {
    const Teams& teams = *list().teams;
    return Config::kSparse && blockIdx.x < teams.heavy.blocks ? teams.heavy : teams.usual;
  }

  DEVICE u32 rank() const { return blockIdx.x - (Config::kSparse ? team().first_block : 0); }

  const Pipeline* pipeline_;
  u32 index_;
};

}  // namespace attnjit::kernel
