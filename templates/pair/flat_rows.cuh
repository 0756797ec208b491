// A row is *flat* if all its scores are equal. A padded protein crop has whole batch slices of
// those: every key is masked, and f32 rounds the product and the bias away beside -1e9. The short
// cut does not round so, and takes these rows apart from the others.
#pragma once

#include "pair/tiles.cuh"

namespace attnjit::kernel::pair {

template <class Config>
constexpr bool kHasFlatRows = (Config::kShortCut && Config::kFiniteKeyMask);

// The backward's short cut takes usual rows, which have no offset, or flat ones.
enum class RowKind { usual, flat, other };

// From this size on, neighbouring floats are 32 or more apart.
constexpr float kCoarseScore = 0x1p29f;

// A coarse score that differed from the offset would have a weight of e^32 or e^-32, so weights
// that add up to the number of keys are all one.
DEVICE bool is_flat(const RowTerms& row, int keys) {
  constexpr int kMostKeys = 1 << 15;  // whose logarithms the base tells apart
  return u32(fabsf(row.offset) >= kCoarseScore) & (keys <= kMostKeys) &
         (fabsf(ptx::exp2(row.base) - keys) < 0.25f);
}

// On the backward's short cut, a weight is 2^(product * per_product + what its bias gives). For
// flat rows the same instructions give one over the number of keys.
template <class Config>
class ExponentTerms {
 public:
  DEVICE ExponentTerms(const Call& call, bool are_flat)
      : per_product_(call.changes.scale * kLog2E) {
    if (!kHasFlatRows<Config> || !are_flat) return;
    per_product_ = 0x1p-149f;  // zero would turn the -inf of a key past the last into NaN
    per_bias_ = 0;
    constant_ = -ptx::log2(call.sequences.keys);
  }

  DEVICE float per_product() const { return per_product_; }

  DEVICE Accumulator<Config::kStepN> of_bias(const PackedBias<Config>& bias) const {
    if (!kHasFlatRows<Config>) return bias.in_log2();
    auto terms = bias.unpacked();
    UNROLL for (float& term : terms.values) term = fmaf(term, per_bias_, constant_);
    return terms;
  }

 private:
  float per_product_;
  float per_bias_ = kLog2E;
  float constant_ = 0;
};

}  // namespace attnjit::kernel::pair
