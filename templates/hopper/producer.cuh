// The loads. Rings that empty at different times each have a warp of their own, so a
// full one never holds up the others:
//
//   warp 0  the blocks of Q or K, or both slabs
//   warp 1  those of dO or V, with the row terms and the bias
//   warp 2  the resident tiles, a lane for each consumer warpgroup
//   warp 3  the tile scheduler
#pragma once

#include "hopper/storage.cuh"
#include "indexing/pages.cuh"
#include "scores/score_changes.cuh"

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

template <class Config>
DEVICE sm90::BoxSource<Config::kRagged> streamed_rows(const Call& call, const Place& place) {
  return {source_of(call, place, !Config::kKeyRows, place.column)};
}

// For one thread, or with pages a whole warp.
template <class Config, class Ring>
DEVICE void load_block(const MainloopArguments& mainloop, Ring& ring, const MappedTensor& tensor,
                       const Place& place) {
  if constexpr (Config::kPaged) {
    load_pages<Config>(mainloop, ring, tensor, streamed_rows<Config>(mainloop.call, place));
  } else {
    ring.load(tensor, streamed_rows<Config>(mainloop.call, place));
  }
}

template <class Config, class Ring>
DEVICE void load_bias(const MainloopArguments& mainloop, Ring& ring, const Place& place) {
  constexpr bool kKeyRows = Config::kKeyRows;
  const sm90::BoxSource<false> from{
      {{}, kKeyRows ? place.column : place.row, place.head, place.sequence.batch}};
  ring.load(mainloop.staged_bias, from, kKeyRows ? place.row : place.column);
}

// A consumer warpgroup's rows. The place's head is a query head.
template <class Config>
DEVICE sm90::BoxSource<Config::kRagged> resident_rows(const Call& call, const Place& place,
                                                      int group) {
  return {source_of(call, place, Config::kKeyRows, place.row + group * sm90::kGroupRows)};
}

// A single stage is free only just before the next tile needs it: too late to go to DRAM.
template <class Config>
DEVICE void prefetch_resident(const MainloopArguments& mainloop, const Place& place, int group) {
  if constexpr (Config::kTileStages == 1 && !Config::kTileInRegisters) {
    const auto from = resident_rows<Config>(mainloop.call, place, group);
    ResidentRows<Config>::Qk::prefetch(mainloop.resident_qk, from);
    ResidentRows<Config>::Vo::prefetch(mainloop.resident_vo, from);
  }
}

// For a lane of each consumer warpgroup.
template <class Config, class Ring>
DEVICE void load_resident(const MainloopArguments& mainloop, Ring& ring, const Place& place) {
  prefetch_resident<Config>(mainloop, place, lane());
  ring.load(mainloop, resident_rows<Config>(mainloop.call, place, lane()));
}

// Calls action(iterator) for each tile in the queue, with the iterator at its first block.
template <class Config, bool kIsWholeWarp, class Queue, class Action>
DEVICE void for_each_queued_tile(const MainloopArguments& mainloop, Queue queue, Action action) {
  NO_UNROLL while (true) {
    queue.wait();
    if (!queue.tile().exists()) return;
    action(queue.tile().blocks(mainloop));
    kIsWholeWarp ? queue.release() : queue.release_alone();
  }
}

// Calls load(place) for each block of a tile, and tells the scheduler when its end is near.
template <class Config, class Load>
DEVICE void for_each_announced_block(const MainloopArguments& mainloop,
                                     BlockIterator<Config> blocks, NearEnd near_end, Load load) {
  bool is_announced = mainloop.ticket == nullptr;
  NO_UNROLL for (bool more = true; more; more = blocks.advance()) {
    if (!is_announced && blocks.is_within(NearEnd::kBlocksBefore)) {
      near_end.announce();
      is_announced = true;
    }
    load(blocks.place);
  }
}

template <class Config>
DEVICE void stream_qk(const MainloopArguments& mainloop, Storage<Config> storage) {
  ptx::prefetch_tensor_map(mainloop.streamed_qk.map);
  auto ring = storage.qk();
  for_each_queued_tile<Config, Config::kPaged>(mainloop, storage.queue(), [&](auto blocks) {
    for_each_announced_block(mainloop, blocks, storage.near_end(), [&](const Place& place) {
      if constexpr (Config::kEightBit)
        ring.load(mainloop, place);
      else
        load_block<Config>(mainloop, ring, mainloop.streamed_qk, place);
    });
  });
}

// In the order in which a step needs them.
template <class Config>
DEVICE void stream_vo(const MainloopArguments& mainloop, Storage<Config> storage) {
  constexpr bool kIsForward = !Config::kScoreGradient && !Config::kKeyRows;
  ptx::prefetch_tensor_map(mainloop.streamed_vo.map);
  auto ring = storage.vo();
  auto terms = storage.terms();
  auto bias = storage.bias();
  for_each_queued_tile<Config, Config::kPaged>(mainloop, storage.queue(), [&](auto blocks) {
    NO_UNROLL for (bool more = true; more; more = blocks.advance()) {
      if (!kIsForward) load_block<Config>(mainloop, ring, mainloop.streamed_vo, blocks.place);
      terms.load(mainloop.streamed_terms, streamed_rows<Config>(mainloop.call, blocks.place));
      if (adds_bias<Config>(blocks.mask) && lane() == 0)
        load_bias<Config>(mainloop, bias, blocks.place);
      if (kIsForward) load_block<Config>(mainloop, ring, mainloop.streamed_vo, blocks.place);
    }
  });
}

// For the kernels whose tiles come from the TileScheduler, and their blocks from a BlockIterator.
template <class Config>
DEVICE void load_tiles_and_blocks(const MainloopArguments& mainloop, Storage<Config> storage,
                                  int warp) {
  // Before any lanes diverge, so that the scheduler can keep its state in uniform registers.
  if (warp == 3) return queue_tiles<Config>(mainloop, storage.queue(), storage.near_end());
  const bool streams = Config::kPaged || lane() == 0;
  if (warp == 0 && streams) stream_qk(mainloop, storage);
  if (warp == 1 && streams) stream_vo(mainloop, storage);
  if (warp == 2 && lane() < storage.kGroups) {
    ptx::prefetch_tensor_map(mainloop.resident_qk.map);
    if (Config::kScoreGradient) ptx::prefetch_tensor_map(mainloop.resident_vo.map);
    auto ring = storage.resident(lane());
    for_each_queued_tile<Config, false>(mainloop, storage.queue(), [&](const auto& blocks) {
      load_resident<Config>(mainloop, ring, blocks.place);
    });
  }
}

}  // namespace attnjit::kernel::hopper
