// The gradient of a tensor T that the score function f reads. With dS = P * (dP - delta) as in
// gradient.cuh, each read of an element T[e] by a score adds
//
//   dT[e] += dS * (the derivative of f in that read)
//
// The function runs again for each of its reads of T, on dual numbers that single that read out:
//
//   each warp  | S, dP over chunks | dS | f for read 0 | add | f for read 1 | add | next block ...
//
// FlashAttention has no such gradient. Any thread may add to any element, so this needs atomics,
// and they are on the integers of helpers/fixed_point.cuh, which repeat bit for bit. That takes two
// launches: one to measure the terms, and one to add them.
#pragma once

#include "helpers/fixed_point.cuh"
#include "portable/chunks.cuh"

namespace attnjit::kernel::portable {

template <class Config, int kColumns>
DEVICE void add_reads(const TensorGradientArguments& args, const Place& warp,
                      Accumulator<kColumns>& products, Accumulator<kColumns> gradients,
                      FixedPointAdder& adder) {
  const Call& call = args.mainloop.call;
  constexpr int kOwnColumns = Accumulator<kColumns>::kOwnColumns;
  NO_UNROLL for (int read = 0, reads = 1; read < reads; ++read) {
    Term terms[kThreadRows * kOwnColumns];
    UNROLL for (int i = 0; i < kThreadRows * kOwnColumns; ++i) {
      // Two scores on one diagonal follow each other, since they often read the same element.
      const int r = i % 2;
      const int j = (i / 2 + 2 * r) % kOwnColumns;
      const TransformedScore score = transform_score<Config>(call.changes, products.at(r, j));
      Probe probe{args.tensor, read};
      const auto changed = call_score_function<Config>(
          call, warp, r, j, __fmul_rn(score.value, score.factor), &probe);
      // A hidden score's gradient is zero, and its derivative may be anything.
      const bool counts =
          uses(warp.sequence.queries, warp.row + row_in_warp(r)) && gradients.at(r, j) != 0;
      terms[i] = {probe.element,
                  counts && changed.varies ? gradients.at(r, j) * changed.derivative : 0};
      reads = max(reads, probe.reads);
    }
    adder.add(terms);
  }
}

template <class Config>
DEVICE void tensor_gradient(const TensorGradientArguments& args) {
  const WarpShare<Config> share;
  FixedPointAdder adder(args.gradient, args.measures);
  NO_UNROLL for (TileScheduler<Config> scheduler(args.mainloop); scheduler.valid();
                 scheduler.advance()) {
    for_each_block_products<Config>(
        args.mainloop, scheduler.tile(), [&](const auto& iterator, auto& products) {
          UNROLL for (int s = 0; s < Config::kStrips; ++s) {
            add_reads<Config>(
                args, share.place_of(iterator.place, s), products.scores[s],
                products.gradient(args.mainloop, iterator.place, iterator.mask, s).gradients,
                adder);
          }
        });
    adder.finish();
  }
}

}  // namespace attnjit::kernel::portable
