// What the two forwards do to a block's scores before their softmax.
#pragma once

#include "hopper/storage.cuh"
#include "scores/score_changes.cuh"

namespace attnjit::kernel::hopper {

template <class Config>
DEVICE void change_and_mask(const Call& call, const BlockIterator<Config>& iterator,
                            const MaskBits<Config::kBlockN>& mask_bits,
                            typename Storage<Config>::BiasRing& bias, int warp,
                            Accumulator<Config::kBlockN>& scores, float hidden = -infinity()) {
  const Place place = iterator.place.for_warp(warp);
  Accumulator<Config::kBlockN> unused_derivatives;
  const bool stages = Config::kStagedBias && adds_bias<Config>(iterator.mask);
  if (stages) bias.wait();
  change_scores<Config>(call, place, iterator.mask, StagedBias<Config>{bias.tile(), warp}, scores,
                        unused_derivatives, hidden);
  if (stages) {
    sm90::finish_reads();
    bias.release();
  }
  apply(iterator.mask.with(mask_bits), scores, place, hidden);
}

}  // namespace attnjit::kernel::hopper
