// The gradient of a tensor that the score function reads. The function runs again for each of its
// reads of that tensor, with the derivative taken in that read.
#pragma once

#include "fixed_point.cuh"
#include "portable/chunks.cuh"

namespace attnjit::kernel::portable {

template <class Config, int kColumns>
DEVICE void add_reads(const TensorGradientArguments& args, const Place& warp,
                      Accumulator<kColumns>& products, Accumulator<kColumns> gradients,
                      FixedPointAdder& adder) {
  const Call& call = args.pipeline.call;
  NO_UNROLL for (int read = 0, reads = 1; read < reads; ++read) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      if (!uses(warp.sequence.queries, warp.row + row_in_warp(r))) continue;
      UNROLL for (int j = 0; j < products.kOwnColumns; ++j) {
        if (gradients.at(r, j) == 0) continue;  // as it is for a hidden score
        const CappedScore score = capped_score<Config>(call.changes, products.at(r, j));
        Probe probe{args.tensor, read};
        const auto changed = call_score_function<Config>(
            call, warp, r, j, __fmul_rn(score.value, score.factor), &probe);
        if (changed.varies) adder.add(probe.element, gradients.at(r, j) * changed.slope);
        reads = max(reads, probe.reads);
      }
    }
  }
}

template <class Config>
DEVICE void tensor_gradient(const TensorGradientArguments& args) {
  const WarpShare<Config> share;
  FixedPointAdder adder(args.gradient, args.measures);
  NO_UNROLL for (TileCursor<Config> cursor(args.pipeline); cursor.valid(); cursor.advance()) {
    for_each_block_products<Config>(
        args.pipeline, cursor.tile(), [&](const auto& walk, auto& products) {
          UNROLL for (int s = 0; s < Config::kStrips; ++s) {
            add_reads<Config>(args, share.place_of(walk.place, s), products.scores[s],
                              products.gradient(args.pipeline, walk.place, walk.mask, s).gradients,
                              adder);
          }
        });
    adder.finish();
  }
}

}  // namespace attnjit::kernel::portable
