// One producer warp runs the tile scheduler, and hands each tile to the other warps through a ring
// in shared memory. It alone waits for the lists, the mask's summary and the ticket counter.
//
// A grid with a counter draws its work items. Blocks that start late, as when another kernel holds
// their multiprocessors, then take fewer or none. A tile's bits do not depend on who draws it.
#pragma once

#include "hopper/layout.h"
#include "loops/block_iterator.cuh"
#include "sm90/ring.cuh"

namespace attnjit::kernel::hopper {

template <class Config>
struct QueuedTile {
  static constexpr int kBytes = kQueuedTileBytes;

  struct alignas(16) Record {
    Tile tile;
    Extent extent;
    int exists;  // the last record has no tile
  };
  static_assert(sizeof(Record) == kBytes);

  u32 address;

  DEVICE Record& record() const { return *static_cast<Record*>(__cvta_shared_to_generic(address)); }
  DEVICE bool exists() const { return record().exists; }

  // What the launch's arguments say takes no registers.
  DEVICE Tile tile(const MainloopArguments& mainloop) const {
    const Tile& queued = record().tile;
    Sequence whole = whole_entry(mainloop.call.sequences, queued.sequence.batch);
    if (Config::kSparse) whole.is_broken = queued.sequence.is_broken;
    return {Config::kRagged ? queued.sequence : whole, queued.head, queued.row, queued.split};
  }

  DEVICE BlockIterator<Config> blocks(const MainloopArguments& mainloop) const {
    return {mainloop, tile(mainloop), record().extent};
  }
};

// Blocks of the grid draw late, so that the order of the tiles still balances them. The warp that
// streams the blocks says when a tile is near its end.
class NearEnd {
 public:
  static constexpr int kBlocksBefore = 4;  // whose time covers a draw, and the next tile's load

  DEVICE explicit NearEnd(u32 barrier) : barrier_(barrier) {}

  DEVICE void initialise() const { ptx::mbarrier_init(barrier_, 1); }

  DEVICE void announce() const {
    if (lane() == 0) ptx::mbarrier_arrive(barrier_);
  }

  DEVICE void wait() {
    ptx::mbarrier_wait(barrier_, lap_);
    lap_ ^= 1;
  }

 private:
  u32 barrier_;
  u32 lap_ = 0;
};

// An ordered backward leaves the heads whose keys have a common part to the kernels that correct
// for it. Without a mask tensor, the heads of a group see the same keys, and so agree.
template <class Config>
DEVICE bool is_for_other_kernel(const MainloopArguments& mainloop, const Tile& tile) {
  const int head = Config::kKeyRows ? tile.head * mainloop.heads_per_tile : tile.head;
  const CommonKeys& table = mainloop.common_keys;
  return (table.fractions[common_keys_slot(table, {tile.sequence, head, 0, 0})] != 0) ==
         Config::kOrdered;
}

// For a whole warp.
template <class Config, class Ring>
DEVICE void queue_tiles(const MainloopArguments& mainloop, Ring queue, NearEnd near_end) {
  const bool draws = mainloop.ticket != nullptr;
  TileScheduler<Config> scheduler(mainloop);
  const auto draw = [&] {
    scheduler.go_to(__shfl_sync(kAllLanes, lane() == 0 ? atomicAdd(mainloop.ticket, 1u) : 0, 0));
  };
  const auto move_on = [&] { draws&& scheduler.ends_item() ? draw() : scheduler.advance(); };
  if (draws) draw();
  NO_UNROLL while (true) {
    if (Config::kMayShareHeads && mainloop.shares_heads && scheduler.valid() &&
        is_for_other_kernel<Config>(mainloop, scheduler.tile())) {
      move_on();
      continue;
    }
    queue.wait_until_empty();
    // Every lane writes the same. In parts, the record fits the producer's few registers.
    auto& record = queue.tile().record();
    const bool exists = record.exists = scheduler.valid();
    const Tile tile = record.tile = exists ? scheduler.tile() : Tile{};
    if (exists) record.extent = extent_of<Config>(mainloop, tile);
    queue.publish();
    if (!exists) return;
    queue.advance();
    if (draws) near_end.wait();
    move_on();
  }
}

}  // namespace attnjit::kernel::hopper
