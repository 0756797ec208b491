// The loads. Rings that empty at different times each have a thread in a warp of its own, so a
// full one never holds up the others.
#pragma once

#include "hopper/storage.cuh"
#include "indexing/pages.cuh"
#include "loops/block_iterator.cuh"

namespace attnjit::kernel::hopper {

// A whole warp loads a block from pages, and each lane some of its boxes.
template <class Config, class Ring>
DEVICE void load_pages(const MainloopArguments& mainloop, Ring& ring, const MappedTensor& tensor,
                       Source from) {
  const int box_rows = mainloop.page_box_rows;
  int row = lane() * box_rows;
  from.row += row;
  int page = row < Config::kBlockN ? look_up_page(from) : 0;  // before the wait, which hides it
  ring.load_together([&](auto tile, u32 barrier) {
    NO_UNROLL while (row < Config::kBlockN) {
      tile.load_box(barrier, tensor, sm90::BoxSource<true>{in_page(from, page)}, row, box_rows);
      row += kWarpSize * box_rows;
      from.row += kWarpSize * box_rows;
      if (row < Config::kBlockN) page = look_up_page(from);
    }
  });
}

// Each `for_each_...(action)` calls the action with the places at which its rings load.
template <class Config, class Tiles, class Blocks, class Biases>
DEVICE void load_rings(const MainloopArguments& mainloop, Storage<Config> storage, int warp,
                       Tiles for_each_tile, Blocks for_each_block, Biases for_each_bias) {
  constexpr bool kKeyRows = Config::kKeyRows;
  const auto streamed = [&](const Place& place) {
    return sm90::BoxSource<Config::kRagged>{
        source_of(mainloop.call, place, !kKeyRows, place.column)};
  };
  const auto stream = [&](auto ring, const MappedTensor& tensor) {
    for_each_block([&](const Place& place) {
      if constexpr (Config::kPaged) {
        load_pages<Config>(mainloop, ring, tensor, streamed(place));
      } else {
        ring.load(tensor, streamed(place));
      }
    });
  };
  const bool streams = Config::kPaged || lane() == 0;
  if (warp == 0 && streams) stream(storage.qk(), mainloop.streamed_qk);
  if (warp == 1 && streams) stream(storage.vo(), mainloop.streamed_vo);
  if (warp == 2 && lane() < storage.kGroups) {
    auto resident = storage.resident(lane());
    for_each_tile([&](const Place& place) {
      const sm90::BoxSource<Config::kRagged> from{
          source_of(mainloop.call, place, kKeyRows, place.row + lane() * sm90::kGroupRows)};
      // A single stage is free only just before the next tile needs it: too late to go to DRAM.
      // In a varlen batch, the producer has no registers for this.
      if constexpr (Config::kTileStages == 1 && !Config::kTileInRegisters && !Config::kRagged) {
        ResidentRows<Config>::Qk::prefetch(mainloop.resident_qk, from);
        ResidentRows<Config>::Vo::prefetch(mainloop.resident_vo, from);
      }
      resident.load(mainloop, from);
    });
  }
  if ((Config::kStagedBias || kKeyRows) && warp == 3 && lane() == 0) {
    auto terms = storage.terms();
    auto bias = storage.bias();
    for_each_bias([&](const Place& place) {
      const sm90::BoxSource<false> from{
          {{}, kKeyRows ? place.column : place.row, place.head, place.sequence.batch}};
      terms.load(mainloop.streamed_terms, streamed(place));
      bias.load(mainloop.staged_bias, from, kKeyRows ? place.row : place.column);
    });
  }
}

// For the kernels whose tiles come from the TileScheduler, and their blocks from a BlockIterator.
template <class Config>
DEVICE void load_tiles_and_blocks(const MainloopArguments& mainloop, Storage<Config> storage,
                                  int warp) {
  const auto for_each_tile = [&](auto action) {
    NO_UNROLL for (TileScheduler<Config> scheduler(mainloop); scheduler.valid();
                   scheduler.advance()) {
      action(BlockIterator<Config>(mainloop, scheduler.tile()).place);
    }
  };
  const auto for_each_block = [&](auto action) {
    NO_UNROLL for (TileScheduler<Config> scheduler(mainloop); scheduler.valid();
                   scheduler.advance()) {
      BlockIterator<Config> iterator(mainloop, scheduler.tile());
      NO_UNROLL for (bool more = true; more; more = iterator.advance()) action(iterator.place);
    }
  };
  load_rings(mainloop, storage, warp, for_each_tile, for_each_block, for_each_block);
}

}  // namespace attnjit::kernel::hopper
