// What a warp has summed of its strip so far: the softmax's totals, and its columns of the output.
#pragma once

#include "decode/byte_products.cuh"
#include "loops/split_kv/split_result.cuh"
#include "warp_mma/tensor_products.cuh"

namespace attnjit::kernel::decode {

// A weight times its value's scale may lie far outside f16's range. So under token scales the
// softmax yields floats, and a row's products are divided by its *unit*, the largest so far, before
// they are rounded. The output is then counted in units.
template <class Config>
struct ForSoftmax : Config {
  static constexpr Element kType = Config::kTokenScales ? Element::f32 : Config::kType;
  static constexpr bool kConditionalRescale = Config::kConditionalRescale && !Config::kTokenScales;
};

// A row's result is half of its output, as loops/split_kv/split_result.cuh has it.
struct RowResult {
  split_kv::SplitTotals totals;
  float factor;

  DEVICE float half_of(float sum) const { return totals.sum == 0 ? 0 : factor * sum; }
};

template <class Config>
class StripSums {
  using Scores = Accumulator<Config::kBlockN>;
  using Weights = Operand<Config::kType, Config::kBlockN>;

 public:
  using Output = Accumulator<ColumnShare<Config, Config::kValueSize>::kOwnColumns>;

  DEVICE explicit StripSums(const ScoreScale& scale) : scale_(scale), softmax_(scale) {
    softmax_.clear();
  }

  template <class Values>
  DEVICE void add(Scores& scores, const Block<Config>& block, const Values& values) {
    const auto unchanged = [](auto& /*pairs*/, int /*step*/) {};
    Weights weights[1];
    if constexpr (Config::kTokenScales) {
      Operand<Element::f32, Config::kBlockN> floats;
      softmax_.update(scores, floats, units_, unchanged);
      UNROLL for (int i = 0; i < scores.kValues; ++i) {
        scores.values[i] = ptx::unpack<Element::f32>(floats.steps[i / 8][i / 2 % 4], i % 2);
      }
      change_by_key(scores, block.value_scales(), [](float a, float b) { return __fmul_rn(a, b); });
      to_units(scores);
      weights[0].convert(scores);
    } else {
      softmax_.update(scores, weights[0], output_[0], unchanged);
    }
    if constexpr (kMultipliesBytes<Config>) {
      accumulate_bytes<Config>(output_[0], weights[0], values);
    } else {
      warp_mma::accumulate<Config>(output_, weights, values);
    }
  }

  DEVICE Output& output() { return output_[0]; }

  // The whole warp must ask.
  DEVICE RowResult result(int r, bool is_broken) const {
    const RowTotals totals = softmax_.totals();
    const float sum = quad_sum(is_broken ? not_a_number() : totals.sum[r]);
    const float half = Config::kTokenScales ? 0.5f * units_.rows[r] : 0.5f;
    return {{totals.row_max[r], softmax_.unscaled(sum, scale_)},
            half * ptx::reciprocal(totals.normaliser(r, sum))};
  }

 private:
  struct Units {
    float rows[kThreadRows] = {};

    DEVICE void scale_rows(const float (&factors)[kThreadRows]) {
      UNROLL for (int r = 0; r < kThreadRows; ++r) rows[r] *= factors[r];
    }
  };

  // A row whose unit stays is multiplied by exactly one, so no row depends on another.
  DEVICE void to_units(Scores& products) {
    constexpr float kLeastUnit = 0x1p-126f;
    float per_unit[kThreadRows];
    float shrink[kThreadRows];
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      float unit = fmaxf(units_.rows[r], kLeastUnit);
      UNROLL for (int j = 0; j < products.kOwnColumns; ++j) {
        unit = fmaxf(unit, fabsf(products.at(r, j)));
      }
      unit = quad_max(unit);
      per_unit[r] = ptx::reciprocal(unit);
      shrink[r] = unit == units_.rows[r] ? 1 : units_.rows[r] * per_unit[r];
      units_.rows[r] = unit;
    }
    products.scale_rows(per_unit);
    if (__any_sync(kAllLanes, shrink[0] != 1 || shrink[1] != 1)) output_[0].scale_rows(shrink);
  }

  const ScoreScale& scale_;
  Softmax<ForSoftmax<Config>> softmax_;
  Output output_[1] = {};
  Units units_;
};

}  // namespace attnjit::kernel::decode
