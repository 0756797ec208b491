// The tangents of a block's weights and score gradients. With c the scale, f softcap, B the bias, D
// dropout's factors and L the LSE, whose tangent is the weighted mean of U:
//
//   U = f_x c S' + B'         A   = P (U - L')
//   G = P (D dP - delta)      G'  = A (D dP - delta) + P (D dP' - delta')
//   dS = f_x G                dS' = f_x G' + f_xx c S' G
//
// G is the bias's gradient. The double backward gives the gradients of <O', dO> + <L', dL>. Second
// derivatives are symmetric, so those are the tangents of the backward's results.
#pragma once

#include "scores/score_gradient.cuh"
#include "tangents/side.cuh"

namespace attnjit::kernel {

template <class Config>
struct WeightsAndTangents {
  static constexpr int kColumns = Config::kBlockN;

  Accumulator<kColumns> weights;   // P, without dropout
  Accumulator<kColumns> tangents;  // U
  Accumulator<kColumns> slopes;    // f_x
  Accumulator<kColumns> bends;     // f_xx c S'

  template <class AnyMask, class Terms>
  DEVICE WeightsAndTangents(const Call& call, const StridedView& bias_tangent, const Place& warp,
                            const AnyMask& mask, const Terms& terms, bool has_offsets,
                            TangentProducts<kColumns> products)
      : weights(products.scores) {
    slopes =
        recompute_scores<Config>(call, warp, mask, terms, has_offsets, NoStagedBias(), weights);
    const float bend = Config::kSoftcap ? -2 / call.changes.softcap : 0;
    UNROLL for (int j = 0; j < weights.kOwnColumns; ++j) {
      float base[kThreadRows];
      float unused[kThreadRows];
      terms.read(j, base, unused);
      UNROLL for (int r = 0; r < kThreadRows; ++r) {
        weights.at(r, j) = ptx::exp2(fmaf(weights.at(r, j), call.scale.signed_to_log2, -base[r]));
        tangents.at(r, j) = products.score_tangents.at(r, j) * call.changes.scale;
        if constexpr (Config::kSoftcap && Config::kQkGradient) {
          // The slope has lost the sign of the tanh.
          const TransformedScore capped =
              transform_score<Config>(call.changes, products.scores.at(r, j));
          slopes.at(r, j) = capped.derivative;
          bends.at(r, j) = bend * capped.value * (tangents.at(r, j) * capped.derivative);
        }
        if (Config::kSoftcap) tangents.at(r, j) *= slopes.at(r, j);
      }
    }
    if (Config::kBias && bias_tangent.data) add(bias_tangent, call, warp);
  }

 private:
  // Where the bias is -inf, its tangent may be anything.
  DEVICE void add(const StridedView& bias_tangent, const Call& call, const Place& warp) {
    const ScoreElements<Config::kKeyRows> elements(bias_tangent, call.heads, warp);
    UNROLL for (int j = 0; j < weights.kOwnColumns; ++j) {
      UNROLL for (int r = 0; r < kThreadRows; ++r) {
        const float element = load_element(Config::kBiasType, elements.at(r, j));
        tangents.at(r, j) += weights.at(r, j) != 0 ? element : 0;
      }
    }
  }
};

// The scale and dropout's factor are applied to the sums. For a bias, the last is G'.
template <int kColumns>
struct BlockTangents {
  Accumulator<kColumns> weight_tangents;
  Accumulator<kColumns> gradients;
  Accumulator<kColumns> gradient_tangents;
};

template <class Config, int kColumns, class Terms>
DEVICE BlockTangents<kColumns> differentiate_twice(const Call& call, const Place& warp,
                                                   const Terms& terms, const Terms& term_tangents,
                                                   const DropoutStream& dropout,
                                                   WeightsAndTangents<Config> first,
                                                   TangentProducts<kColumns> products) {
  GradientWriter<Config, kColumns> excess(call, warp, dropout, products.weight_gradients);
  GradientWriter<Config, kColumns> excess_tangent(call, warp, dropout,
                                                  products.weight_gradient_tangents);
  BlockTangents<kColumns> result;
  UNROLL for (int j = 0; j < first.weights.kOwnColumns; ++j) {
    float unused[kThreadRows];
    float delta[kThreadRows];
    float lse_tangent[kThreadRows];
    float delta_tangent[kThreadRows];
    terms.read(j, unused, delta);
    term_tangents.read(j, lse_tangent, delta_tangent);
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const bool kept = excess.draw(r, j);
      const float weight = first.weights.at(r, j);
      const float weight_tangent = weight * (first.tangents.at(r, j) - lse_tangent[r]);
      result.weight_tangents.at(r, j) = kept ? weight_tangent : 0;
      if constexpr (Config::kScoreGradient) {
        const float own = excess.excess_of(r, j, kept, delta[r]);
        float gradient = weight * own;
        float tangent = fmaf(weight_tangent, own,
                             weight * excess_tangent.excess_of(r, j, kept, delta_tangent[r]));
        if constexpr (Config::kSoftcap && Config::kQkGradient) {
          tangent = fmaf(gradient, first.bends.at(r, j), tangent * first.slopes.at(r, j));
          gradient *= first.slopes.at(r, j);
        }
        result.gradients.at(r, j) = gradient;
        result.gradient_tangents.at(r, j) = tangent;
      }
    }
  }
  return result;
}

}  // namespace attnjit::kernel
