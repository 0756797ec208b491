// The portable backward, for the gradients of the resident side. Each warp owns one or two strips
// of 16 rows. For each block that streams past, with c the scale and delta from
// helpers/row_terms.cuh:
//
//   S  = Q K^T               P  = exp(c S - LSE)
//   dP = dO V^T              dS = P * (dP - delta)
//   queries resident:  dQ += c dS K
//   keys resident:     dV += P^T dO,  dK += c dS^T Q       (S and dP are computed transposed)
//
//   cp.async   |         | block j+1 in flight                      |         | block j+2 ...
//   each warp  | barrier | S | masks | dP, mixed with P | dS | sums | barrier | S ...
//
// The arithmetic is FlashAttention-2's. But that keeps keys resident in one kernel, and adds to dQ
// with atomics. Here this loop runs once for each side, so results repeat bit for bit, and P and dS
// stay in registers, except where warps share their sums, in paired_sums.cuh and sliced_sums.cuh.
#pragma once

#include "portable/crossed_products.cuh"
#include "portable/gradient_step.cuh"
#include "portable/paired_sums.cuh"
#include "portable/sliced_sums.cuh"
#include "portable/warp_share.cuh"

namespace attnjit::kernel::portable {

template <class Config>
DEVICE auto empty_sums(const Storage<Config>& storage, int warp) {
  if constexpr (Config::kSliced) {
    return SlicedSums<Config>(storage.swap_space(), warp);
  } else if constexpr (Config::kPaired) {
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
      if constexpr (!Config::kKeyRows) sums.residues[s] = {args.mainloop, strip};
    }

    NO_UNROLL for (bool more = true; more; more = iterator.advance()) {
      const Stage<Config> stage{blocks.acquire()};
      if (!Config::kLateLoads) blocks.refill();
      if (iterator.starts_head()) dropout = dropout_stream<Config>(call, iterator.place);
      GradientStep<Config, share.kColumns> step(stage, share.first_column());
      if constexpr (Config::kCrossed) {
        const CrossedProducts<Config> products(storage, stage, share);
        if (Config::kLateLoads) blocks.refill();
        step.take(products.swapped());
      } else {
        step.multiply_scores(qk);
        if (Config::kLateLoads) blocks.refill();
      }
      step.differentiate(call, iterator.place, iterator.mask, share.first_strip(), vo, dropout,
                         row_terms);
      sums.add(step);
    }
    sums.store(args, scheduler.tile(), share.first_strip(), storage.epilogue_buffer(share.warp));
  }
  ptx::wait_for_copies<0>();  // no copy may outlast the block
}

}  // namespace attnjit::kernel::portable
