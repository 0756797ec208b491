// The backward's arithmetic for a warp's strips of one entry, and 16 columns.
#pragma once

#include "pair/scores.cuh"
#include "score_gradient.cuh"

namespace attnjit::kernel::pair {

using Step = Accumulator<kStepDepth>;

// The terms of a step's queries, if those are columns. All strips share one read of them.
class TermsOfStep {
 public:
  DEVICE explicit TermsOfStep(u32 address) : shared_(address) {
    UNROLL for (int j = 0; j < Step::kOwnColumns; ++j) shared_.read(j, base_[j], mean_[j]);
  }

  DEVICE float offset(int r, int j) const { return shared_.offset(r, j); }

  DEVICE void read(int j, float (&base)[kThreadRows], float (&mean)[kThreadRows]) const {
    base[0] = base[1] = base_[j][0];
    mean[0] = mean[1] = mean_[j][0];
  }

 private:
  TermsOfColumns<kStepDepth> shared_;
  float base_[Step::kOwnColumns][kThreadRows];
  float mean_[Step::kOwnColumns][kThreadRows];
};

// Offsets are rare, and a constant `kHasOffsets` keeps the usual steps free of branches.
template <class Config, bool kHasOffsets, class Terms>
DEVICE BlockGradient<kStepDepth> differentiate_step(const Call& call, Step scores,
                                                    const Step& weight_gradients,
                                                    const Step& addends, const Step& bias,
                                                    const Terms& terms) {
  add_mask_and_bias<Config>(call, scores, addends, bias);
  if (kHasOffsets) subtract_offsets(terms, scores);
  return differentiate_restored<Config, kStepDepth>(call, {}, terms, {}, {scores, weight_gradients},
                                                    {});
}

}  // namespace attnjit::kernel::pair
