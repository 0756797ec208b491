// The pair backward, for the gradients of the resident side. A consumer warpgroup owns 64 rows in
// one or more batch slices, and a step is some columns of one slice. With c the scale:
//
//   S  = c Q K^T + key mask + bias          P  = exp(S - LSE)
//   dP = dO V^T                             dS = P * (dP - delta)
//   queries resident:  dQ += c dS K
//   keys resident:     dV += P^T dO,  dK += c dS^T Q
//
// On the short cut, the tensor cores add the key mask, -LSE and -delta (factors.cuh). It also takes
// slices whose keys are all masked (flat_rows.cuh). Where its products are chained, it runs so:
//
//   producer        | TMA loads of both sides and the bias; the addends and the row terms ...
//   each warpgroup  | exponents of i       | exponentials of i | dS of i | exponents of i+1 ...
//   its products    | dP of i; sums of i-1 | Q K^T of i+1                | dP of i+1; sums of i
//
// The roles and the rings are FlashAttention-3's. Unlike there, the loop runs once for each side,
// as in hopper/gradient.cuh, so that dQ needs no atomics; and there is no ping-pong.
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
    const int queries = args.mainloop.call.sequences.queries;
    run_with_redo<Config, FullGradient<Config>>(
        args, queries, [&](auto& consumer, const WorkItem& item) {
          FoldedGradient<Config> work(args.mainloop.call, consumer, consumer.wait_for_tile(),
                                      item.is_flat);
          return consumer.finish_tile(work, args, item, queries);
        });
  } else {
    query_gradient<Config>(args);
  }
}

}  // namespace attnjit::kernel::pair
