// How tiles of keys add up dQ in a fixed order. A piece is one warpgroup's half of a block's dQ.
// Its sum lies in the workspace, in f32 and in the order of the registers, and has a word that
// names the tile whose turn it is. The first tile that meets a piece stores its part, the next ones
// add theirs, and the last loads the sum and writes the gradient. So nothing clears or rounds the
// sums.
//
// A tile waits only for the one before it in its head, whose ticket is smaller. A block that runs
// has drawn that one, so the grid cannot hang, however few of its blocks are resident.
#pragma once

#include "hopper/ordered_storage.cuh"

namespace attnjit::kernel::hopper {

// A tile's place among those that meet a block. The band is convex, so they are consecutive.
template <class Config>
class Neighbours {
 public:
  DEVICE explicit Neighbours(const BlockIterator<Config>& blocks) {
    const auto seen_by = [&](int tiles_on) {
      return blocks.mask.seen_by(blocks.place.row + tiles_on * Config::kBlockM, Config::kBlockM);
    };
    end_ = seen_by(0).end;
    first_from_ = blocks.place.row > 0 ? seen_by(-1).end : 0;
    last_before_ = seen_by(1).end > 0 ? seen_by(1).begin & -Config::kBlockN : end_;
  }

  // A tile that sees nothing still visits one block.
  DEVICE bool meets(int column) const { return column < end_; }
  DEVICE bool is_first(int column) const { return column >= first_from_; }
  DEVICE bool is_last(int column) const { return column < last_before_ && meets(column); }

 private:
  int end_;
  int first_from_;
  int last_before_;
};

// One thread moves a warpgroup's pieces between its slot and the workspace.
template <class Config>
class PieceMover {
  using Slot = typename OrderedStorage<Config>::PieceRing;
  static constexpr int kBytes = PieceSlot<Config>::kBytes;
  static constexpr u32 kNone = ~0u;

 public:
  DEVICE PieceMover(const OrderedBlocks& all, Slot slot, int group)
      : all_(all), slot_(slot), group_(group) {}

  DEVICE void move_tile(BlockIterator<Config> blocks) {
    const Neighbours<Config> tiles(blocks);
    NO_UNROLL for (bool more = true; more; more = blocks.advance()) move(blocks.place, tiles);
    pass_turn(blocks.place);
  }

 private:
  DEVICE void move(const Place& block, const Neighbours<Config>& tiles) {
    const u32 piece = index_of<Config>(all_, block) * kBlockPieces + group_;
    const bool follows = tiles.meets(block.column) && !tiles.is_first(block.column);
    const bool loads = follows && tiles.is_last(block.column);
    ptx::bulk_wait_for_reads();
    if (!loads) slot_.grant();
    // Mostly the turn has come, and one fence both takes it and passes the last one on.
    u32 turn = on_its_way_ != kNone ? ptx::load_relaxed(all_.turns + piece) : kNone;
    pass_turn(block);
    NO_UNROLL while (follows && turn != u32(block.row)) turn =
        ptx::load_acquire(all_.turns + piece);
    ptx::fence_global_proxy();
    const u32 address = slot_.tile().address;
    if (loads) ptx::bulk_load(address, slot_.grant_expecting(kBytes), sum(piece), kBytes);
    slot_.wait();
    slot_.advance();
    if (tiles.is_last(block.column) || !tiles.meets(block.column)) return;
    follows ? ptx::bulk_add_floats(sum(piece), address, kBytes)
            : ptx::bulk_store(sum(piece), address, kBytes);
    ptx::bulk_commit();
    on_its_way_ = piece;
  }

  DEVICE float* sum(u32 piece) const { return all_.sums + u64(piece) * (kBytes / sizeof(float)); }

  DEVICE void pass_turn(const Place& block) {
    if (on_its_way_ == kNone) return;
    ptx::bulk_wait();
    ptx::fence_in_grid();
    ptx::store_relaxed(all_.turns + on_its_way_, block.row + Config::kBlockM);
    on_its_way_ = kNone;
  }

  const OrderedBlocks& all_;
  Slot slot_;
  int group_;
  u32 on_its_way_ = kNone;
};

}  // namespace attnjit::kernel::hopper
