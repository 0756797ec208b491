// A step of the backward, for a warp's resident rows and some columns of a stage's block.
#pragma once

#include "epilogue/gradient_output.cuh"
#include "portable/storage.cuh"
#include "scores/score_gradient.cuh"

namespace attnjit::kernel::portable {

template <class Config, int kColumns>
class GradientStep {
  static constexpr int kStrips = Config::kStrips;

 public:
  using Factors = Operand<Config::kType, kColumns>[kStrips];

  // The columns are those from `column` on.
  DEVICE GradientStep(const Stage<Config>& stage, int column) : stage_(stage), column_(column) {}

  template <class Qk>
  DEVICE void multiply_scores(const Qk& own_qk) {
    warp_mma::multiply<Config>(scores_, own_qk, qk());
  }

  // In place of that, for a strip whose products are both there.
  DEVICE void take(const ScoreProducts<kColumns>& products) {
    scores_[0] = products.scores;
    weight_gradients_[0] = products.weight_gradients;
  }

  // Makes the factors. `place` is that of the whole tile and block. `row_terms` is read only if
  // queries are rows.
  template <class AnyMask, class Vo>
  DEVICE void differentiate(const Call& call, const Place& place, const AnyMask& mask,
                            int first_strip, const Vo& own_vo, const DropoutStream& dropout,
                            const TermsOfRows (&row_terms)[kStrips] = {}) {
    const TermsOfColumns<kColumns> column_terms(stage_.terms().address +
                                                column_ * sizeof(RowTerms));
    const bool column_offsets = Config::kKeyRows && column_terms.has_offsets();
    const auto place_of = [&](int s) {
      Place own = place.for_warp(first_strip + s);
      own.column += column_;
      return own;
    };
    const auto bias_of = [&](int s) {
      return StagedBias<Config>{stage_.bias(), first_strip + s, column_};
    };
    Accumulator<kColumns> derivatives[kStrips];
    // Most blocks need nothing restored, and pass with one branch.
    bool is_plain = !Config::kChangesScores && !kReadsMasks<Config> && !column_offsets &&
                    mask.shows_all(place_of(0), kStrips * kStripRows, kColumns);
    UNROLL for (int s = 0; s < kStrips && !Config::kKeyRows; ++s) {
      is_plain &= !row_terms[s].has_offsets();
    }
    UNROLL for (int s = 0; s < kStrips && !is_plain && !Config::kScoreFunction; ++s) {
      derivatives[s] = recompute_scores<Config>(
          call, place_of(s), mask, terms_for<Config>(row_terms[s], column_terms),
          Config::kKeyRows ? column_offsets : row_terms[s].has_offsets(), bias_of(s), scores_[s]);
    }
    // With no branch from here on, the compiler spreads the exponentials among the products.
    if constexpr (Config::kScoreGradient && !Config::kCrossed)
      warp_mma::multiply<Config>(weight_gradients_, own_vo, vo());
    UNROLL for (int s = 0; s < kStrips; ++s) {
      const auto terms = terms_for<Config>(row_terms[s], column_terms);
      const ScoreProducts<kColumns> products{scores_[s], weight_gradients_[s]};
      const BlockGradient<kColumns> block =
          Config::kScoreFunction ? differentiate_then_mask<Config>(call, place_of(s), mask, terms,
                                                                   bias_of(s), dropout, products)
                                 : differentiate_scores<Config>(call, place_of(s), terms, dropout,
                                                                products, derivatives[s]);
      if (Config::kVoGradient) weights[s].convert(block.weights);
      if (Config::kQkGradient) gradients[s].convert(block.gradients);
    }
  }

  DEVICE auto qk() const { return stage_.qk().from_row(column_); }
  DEVICE auto vo() const { return stage_.vo().from_row(column_); }

  Factors weights;
  Factors gradients;

 private:
  Stage<Config> stage_;
  int column_;
  Accumulator<kColumns> scores_[kStrips] = {};
  Accumulator<kColumns> weight_gradients_[kStrips] = {};
};

template <class Config>
struct GradientSums {
  static constexpr int kStrips = Config::kStrips;

  Accumulator<Config::kHeadSize> qk[kStrips] = {};
  Accumulator<Config::kValueSize> vo[kStrips] = {};
  Residue<Config> residues[kStrips];  // only of resident queries

  template <int kColumns>
  DEVICE void add(const GradientStep<Config, kColumns>& step) {
    if constexpr (Config::kVoGradient) warp_mma::accumulate<Config>(vo, step.weights, step.vo());
    if constexpr (Config::kQkGradient) warp_mma::accumulate<Config>(qk, step.gradients, step.qk());
    UNROLL for (int s = 0; s < kStrips && !Config::kKeyRows; ++s) {
      if (residues[s].matters()) residues[s].add(step.gradients[s]);
    }
  }

  DEVICE void store(const GradientArguments& args, const Tile& tile, int first_strip,
                    EpilogueBuffer buffer) const {
    UNROLL for (int s = 0; s < kStrips; ++s) {
      const GradientOutput<Config> output(args, tile, tile.row + (first_strip + s) * kStripRows,
                                          buffer);
      if (!Config::kKeyRows) output.store_qk(qk[s], residues[s]);
      if (Config::kKeyRows && Config::kQkGradient) output.store_qk(qk[s]);
      if (Config::kVoGradient) output.store_vo(vo[s]);
    }
  }
};

}  // namespace attnjit::kernel::portable
