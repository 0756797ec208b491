// For kernels that learn only from a tile's results or terms whether the short cut was safe. A
// block tries it on all its work items, and then redoes in full those for which any thread reported
// failure.
#pragma once

#include "pair/consumer.cuh"
#include "pair/producer.cuh"
#include "sm90/ping_pong.cuh"

namespace attnjit::kernel::pair {

// Every warp of the block must call this.
template <class Config, class Try, class Redo>
DEVICE void try_and_redo(const PairGrid& grid, Storage<Config> storage, Try try_short_cut,
                         Redo redo) {
  const bool tries = Config::kShortCut && grid.allows_short_cut;
  const auto is_set = [](u32 flag) { return __any_sync(kAllLanes, ptx::load_shared(flag) != 0); };
  if (tries) {
    for_each_work_item<Config>(grid, [&](const WorkItem& item, u32 number) {
      if (!try_short_cut(item)) ptx::store_shared(storage.redo_flag(number), 1);
    });
    __syncwarp();
    // Every flag is written.
    ptx::named_barrier_sync(sm90::group_barrier(0),
                            (storage.kWarps + sm90::kGroupWarps) * kWarpSize);
    if (!is_set(storage.redo_flag(lane()))) return;
  }
  for_each_work_item<Config>(grid, [&](const WorkItem& item, u32 number) {
    if (!tries || is_set(storage.redo_flag(number))) redo(item);
  });
}

// Each kind of work is that of a tile: see Consumer::process_block.
template <class Config, class Fast, class Full, class Arguments>
DEVICE void run_with_redo(const Arguments& args, int columns) {
  const MainloopArguments& mainloop = args.mainloop;
  const auto produce = [&](Storage<Config> storage, int warp) {
    with_loader(mainloop, storage, warp, [&](auto loader) {
      try_and_redo(
          mainloop.pair, storage,
          [&](const WorkItem& item) {
            return loader.load_item(item, 0, columns, {false, Config::kShortCut});
          },
          [&](const WorkItem& item) {
            loader.load_item(item, 0, columns, {true, false});
          });
    });
  };
  const auto consume = [&](Storage<Config> storage, int warp) {
    Consumer<Config> consumer(storage, warp);
    try_and_redo(
        mainloop.pair, storage,
        [&](const WorkItem& item) {
          if constexpr (Config::kShortCut) {
            return consumer.template process_tile<Fast>(args, item, columns);
          } else {
            return false;
          }
        },
        [&](const WorkItem& item) { consumer.template process_tile<Full>(args, item, columns); });
  };
  sm90::run_roles<Config, Storage<Config>>(mainloop, produce, consume);
}

}  // namespace attnjit::kernel::pair
