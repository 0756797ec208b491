// The gradient of a tensor that the score function reads. The function runs again for each of its
// reads of that tensor, with the derivative taken in that read.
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
      // A hidden score's gradient is zero, and its slope may be anything.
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
