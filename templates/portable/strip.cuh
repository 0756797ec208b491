// The forward's arithmetic between its two products, for a strip of 16 queries.
#pragma once

#include "loops/block_iterator.cuh"
#include "scores/dropout.cuh"
#include "scores/score_changes.cuh"
#include "scores/softmax.cuh"

namespace attnjit::kernel::portable {

template <class Config>
using StripSoftmax = Softmax<Config, RarePaths::at_tail>;

// A softmax for each of a warp's strips, none of which has seen a key.
template <class Config>
class StripSoftmaxes {
  static_assert(Config::kStrips <= 2);

 public:
  DEVICE explicit StripSoftmaxes(const ScoreScale& scale)
      : strips_{StripSoftmax<Config>(scale), StripSoftmax<Config>(scale)} {
    UNROLL for (int s = 0; s < Config::kStrips; ++s) strips_[s].clear();
  }

  DEVICE StripSoftmax<Config>& operator[](int s) { return strips_[s]; }

 private:
  StripSoftmax<Config> strips_[2];
};

// `earlier` is the output so far, which shrinks if the softmax's row_max rises.
template <class Config, class StagedBias, class Output>
DEVICE void compute_weights(const Call& call, const BlockIterator<Config>& iterator, int strip,
                            const StagedBias& bias, const DropoutStream& dropout,
                            StripSoftmax<Config>& softmax, Accumulator<Config::kBlockN>& scores,
                            Operand<Config::kType, Config::kBlockN>& weights, Output& earlier) {
  const Place place = iterator.place.for_warp(strip);
  if (!Config::kChangesScores && call.scale.sign != 1) {
    scores.scale_rows({call.scale.sign, call.scale.sign});
  }
  Accumulator<Config::kBlockN> unused_derivatives;
  change_scores<Config>(call, place, iterator.mask, bias, scores, unused_derivatives);
  apply(iterator.mask, scores, place, -infinity());
  if constexpr (Config::kSingleBlock) {
    softmax.restart(scores);
    softmax.update_first(scores, weights, dropper<Config>(call, dropout, place));
  } else {
    softmax.update(scores, weights, earlier, dropper<Config>(call, dropout, place));
  }
}

}  // namespace attnjit::kernel::portable
