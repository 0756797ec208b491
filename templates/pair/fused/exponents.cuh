// From the products of a step of the fused backward to its weights. On the short cut the products
// lack their queries' bases already, and an exponent takes two multiply-adds.
#pragma once

#include "pair/fused/storage.cuh"

namespace attnjit::kernel::pair {

template <class Config>
class Exponents {
  using Scores = Accumulator<kFusedStep>;

 public:
  Scores products ANY_VALUE;

  DEVICE Exponents(const Call& call, const Scores& addends_in_log2, const PackedBias<Config>& bias)
      : per_product_(call.changes.scale * kLog2E), addends_(addends_in_log2), bias_(bias) {}

  // With the roundings of the other families. It leaves terms with which the short cut's
  // instructions change nothing, so that no branch cuts those in two.
  DEVICE void work_out_in_full(const Call& call, const Scores& addends, BlockTerms terms) {
    add_mask_and_bias<Config>(call, products, addends, bias_.unpacked());
    terms.subtract_from(products, call.scale.signed_to_log2);
    per_product_ = 1;
    addends_ = {};
    bias_ = {};
  }

  DEVICE Scores weights() const {
    Scores weights = bias_.unpacked();
    UNROLL for (int i = 0; i < Scores::kValues; ++i) {
      const float addend = addends_.values[i];
      float& weight = weights.values[i];
      weight = ptx::exp2(fmaf(products.values[i], per_product_, fmaf(weight, kLog2E, addend)));
      // A hidden key's bias may be anything.
      if (Config::kKeyMask && !Config::kFiniteKeyMask && addend != 0) weight = 0;
    }
    return weights;
  }

 private:
  float per_product_;
  Scores addends_;
  PackedBias<Config> bias_;
};

}  // namespace attnjit::kernel::pair
