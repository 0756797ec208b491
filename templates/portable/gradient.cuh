// The gradients of the resident side: dQ of a tile of queries, or dK and dV of a tile of keys.
#pragma once

#include "portable/gradient_step.cuh"
#include "portable/paired_sums.cuh"
#include "portable/warp_share.cuh"

namespace attnjit::kernel::portable {

template <class Config>
DEVICE auto empty_sums(const Storage<Config>& storage, int warp) {
  if constexpr (Config::kPaired) {
    return PairedSums<Config>(storage.swap_space(), warp);
  } else {
    return GradientSums<Config>();
  }
}

template <class Config>
DEVICE void gradient(const GradientArguments& args) {
  constexpr int kStrips = Config::kStrips;
  const Call& call = args.mainloop.call;
  const Storage<Config> storage;
  const WarpShare<Config> share;

  NO_UNROLL for (TileScheduler<Config> scheduler(args.mainloop); scheduler.valid();
                 scheduler.advance()) {
    BlockIterator<Config> iterator(args.mainloop, scheduler.tile());
    auto blocks = storage.start(args.mainloop, iterator);
    const auto qk = own_rows<Config>(storage.qk(), share.group());
    const auto vo = own_rows<Config>(storage.vo(), share.group());
    auto sums = empty_sums(storage, share.warp);
    DropoutStream dropout;
    TermsOfRows row_terms[kStrips];
    UNROLL for (int s = 0; s < kStrips && !Config::kKeyRows; ++s) {
      const Place strip = iterator.place.for_warp(share.first_strip() + s);
      row_terms[s] = {args.mainloop.terms, strip};
      if constexpr (!Config::kPaired) sums.residues[s] = {args.mainloop, strip};
    }

    NO_UNROLL for (bool more = true; more; more = iterator.advance()) {
      const Stage<Config> stage{blocks.acquire()};
      if (!Config::kLateLoads) blocks.refill();
      if (iterator.starts_head()) dropout = dropout_stream<Config>(call, iterator.place);
      GradientStep<Config, share.kColumns> step(stage, share.first_column());
      step.multiply_scores(qk);
      if (Config::kLateLoads) blocks.refill();
      step.differentiate(call, iterator.place, iterator.mask, share.first_strip(), vo, dropout,
                         row_terms);
      sums.add(step);
    }
    sums.store(args, scheduler.tile(), share.first_strip(), storage.epilogue_buffer(share.warp));
  }
  ptx::wait_for_copies<0>();  // no copy may outlast the block
}

}  // namespace attnjit::kernel::portable
