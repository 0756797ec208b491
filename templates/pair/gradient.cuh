// The gradients of the resident side: dQ of a tile of queries, or dK and dV of a tile of keys.
#pragma once

#include "pair/gradient_step.cuh"
#include "pair/redo.cuh"

namespace attnjit::kernel::pair {

template <class Config>
DEVICE void query_gradient(const GradientArguments& args) {
  const MainloopArguments& mainloop = args.mainloop;
  const int keys = mainloop.call.sequences.keys;
  const auto produce = [&](Storage<Config> storage, int warp) {
    with_loader(mainloop, storage, warp, [&](auto loader) {
      for_each_work_item<Config>(mainloop.pair, [&](const WorkItem& item, u32 /*number*/) {
        loader.load_item(item, 0, keys, all_forms<Config>(mainloop.pair));
      });
    });
  };
  const auto consume = [&](Storage<Config> storage, int warp) {
    Consumer<Config> consumer(storage, warp);
    for_each_work_item<Config>(mainloop.pair, [&](const WorkItem& item, u32 /*number*/) {
      with_suitable_work(mainloop, item, consumer,
                         [&](auto&& work) { consumer.finish_tile(work, args, item, keys); });
    });
  };
  sm90::run_roles<Config, Storage<Config>>(mainloop, produce, consume);
}

template <class Config>
DEVICE void gradient(const GradientArguments& args) {
  if constexpr (Config::kKeyRows) {
    run_with_redo<Config, FoldedGradient<Config>, FullGradient<Config>>(
        args, args.mainloop.call.sequences.queries);
  } else {
    query_gradient<Config>(args);
  }
}

}  // namespace attnjit::kernel::pair
