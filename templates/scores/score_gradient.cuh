// The backward's arithmetic on one block: from the products Q K^T and dO V^T to the weights, as
// the forward used them, and the gradients of the scores.
#pragma once

#include "indexing/mask.cuh"
#include "ptx/memory.cuh"
#include "scores/dropout.cuh"
#include "scores/score_changes.cuh"

namespace attnjit::kernel {

DEVICE RowTerms terms_at(u32 address) {
  u32 words[4];
  ptx::load_shared(words, address);
  return {__uint_as_float(words[0]), __uint_as_float(words[1]), __uint_as_float(words[2]), 0};
}

// The terms of a thread's two queries, when queries are rows.
class TermsOfRows {
 public:
  TermsOfRows() = default;

  DEVICE TermsOfRows(const RowView& terms, const Place& warp) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const int row = nearest_row(warp.sequence.queries, warp.row + row_in_warp(r));
      rows_[r] = *address<RowTerms>(terms, warp.sequence.batch, warp.head, row);
    }
  }

  DEVICE explicit TermsOfRows(const RowTerms (&terms)[kThreadRows]) : rows_{terms[0], terms[1]} {}

  // From a strip's terms in shared memory.
  DEVICE explicit TermsOfRows(u32 address) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      rows_[r] = terms_at(address + row_in_warp(r) * sizeof(RowTerms));
    }
  }

  // For the whole warp.
  DEVICE bool has_offsets() const {
    return __any_sync(kAllLanes, rows_[0].offset != 0 || rows_[1].offset != 0);
  }

  DEVICE float offset(int r, int /*j*/) const { return rows_[r].offset; }

  DEVICE void read(int /*j*/, float (&base)[kThreadRows], float (&delta)[kThreadRows]) const {
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      base[r] = rows_[r].base;
      delta[r] = rows_[r].delta;
    }
  }

  DEVICE void read(int /*j*/, RowTerms (&terms)[kThreadRows]) const {
    UNROLL for (int r = 0; r < kThreadRows; ++r) terms[r] = rows_[r];
  }

 private:
  RowTerms rows_[kThreadRows];
};

// The terms of a block of queries in shared memory, when queries are columns.
template <int kColumns>
class TermsOfColumns {
 public:
  DEVICE explicit TermsOfColumns(u32 address) : address_(address) {}

  // Between them, a warp's lanes look at every column.
  DEVICE bool has_offsets() const {
    const int own = ptx::lane_read_afresh();
    u32 bits = 0;
    UNROLL for (int first = 0; first < kColumns; first += kWarpSize) {
      bits |= offset_bits(first + (first + kWarpSize <= kColumns ? own : own % 16));
    }
    return __any_sync(kAllLanes, bits != 0);
  }

  DEVICE float offset(int /*r*/, int j) const {
    return __uint_as_float(offset_bits(column_in_warp(j)));
  }

  DEVICE void read(int j, float (&base)[kThreadRows], float (&delta)[kThreadRows]) const {
    ptx::load_shared(base[0], delta[0], address_ + column_in_warp(j) * sizeof(RowTerms));
    base[1] = base[0];
    delta[1] = delta[0];
  }

  DEVICE void read(int j, RowTerms (&terms)[kThreadRows]) const {
    terms[0] = terms[1] = terms_at(address_ + column_in_warp(j) * sizeof(RowTerms));
  }

 private:
  DEVICE u32 offset_bits(int column) const {
    return ptx::load_shared(address_ + column * sizeof(RowTerms) + 2 * sizeof(float));
  }

  u32 address_;
};

// Whichever of the two the kernel's layout calls for.
template <class Config, int kColumns>
DEVICE auto terms_for(const TermsOfRows& rows, const TermsOfColumns<kColumns>& columns) {
  if constexpr (Config::kKeyRows) {
    return columns;
  } else {
    return rows;
  }
}

template <int kColumns>
struct ScoreProducts {
  Accumulator<kColumns> scores;
  Accumulator<kColumns> weight_gradients;
};

// Neither has the call's scale or dropout's yet: those are applied once, to the results.
template <int kColumns>
struct BlockGradient {
  Accumulator<kColumns> weights;
  Accumulator<kColumns> gradients;  // of the products; for a bias, of the scores
};

template <int kColumns, class Terms>
DEVICE void subtract_offsets(const Terms& terms, Accumulator<kColumns>& scores) {
  UNROLL for (int j = 0; j < scores.kOwnColumns; ++j) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) scores.at(r, j) -= terms.offset(r, j);
  }
}

// The first half of the work, which has all the branches and needs only Q K^T: it turns the
// products into the forward's scores. Returns each score's derivative.
template <class Config, int kColumns, class AnyMask, class Terms, class StagedBias>
DEVICE Accumulator<kColumns> recompute_scores(const Call& call, const Place& warp,
                                              const AnyMask& mask, const Terms& terms,
                                              bool has_offsets, const StagedBias& staged,
                                              Accumulator<kColumns>& scores) {
  Accumulator<kColumns> derivatives;
  change_scores<Config>(call, warp, mask, staged, scores, derivatives);
  if (has_offsets) subtract_offsets(terms, scores);
  apply(mask, scores, warp, -infinity() * call.scale.signed_to_log2);
  return derivatives;
}

// Computes P and dS score by score, in the order of the columns.
template <class Config, int kColumns>
class GradientWriter {
  static_assert(!kIsNonlinear<Config> || !Config::kHasResidue,
                "with a derivative for each score, a row's gradients have no known sum");

 public:
  DEVICE GradientWriter(const Call& call, const Place& warp, const DropoutStream& dropout,
                        const Accumulator<kColumns>& weight_gradients)
      : call_(call), warp_(warp), dropout_(dropout), weight_gradients_(weight_gradients) {}

  DEVICE void write(int r, int j, float score, float derivative, float base, float delta) {
    const bool kept = draw(r, j);
    const float weight = ptx::exp2(fmaf(score, call_.scale.signed_to_log2, -base));
    result.weights.at(r, j) = kept ? weight : 0;
    if constexpr (Config::kScoreGradient) {
      float excess = excess_of(r, j, kept, delta);
      if (kIsNonlinear<Config> && Config::kQkGradient) excess *= derivative;
      result.gradients.at(r, j) = weight * excess;
    }
  }

  // Whether dropout keeps the score.
  DEVICE bool draw(int r, int j) {
    if (Config::kDropout && r == 0 && j % 4 == 0)
      dropout_.draw_keep_bits<Config::kKeyRows>(call_.dropout, keep_bits_, warp_, j / 4);
    return !Config::kDropout || is_kept(keep_bits_[j / 2 % 2 * 2 + r], j % 2);
  }

  // dP - delta
  DEVICE float excess_of(int r, int j, bool kept, float delta) {
    const float own = kept ? weight_gradients_.at(r, j) : 0;
    return Config::kDropout ? fmaf(own, call_.dropout.kept_scale, -delta) : own - delta;
  }

  BlockGradient<kColumns> result;

 private:
  const Call& call_;
  const Place& warp_;
  const DropoutStream& dropout_;
  Accumulator<kColumns> weight_gradients_;
  u32 keep_bits_[4];
};

// The second half: P and dS, from those scores and dP.
template <class Config, int kColumns, class Terms>
DEVICE BlockGradient<kColumns> differentiate_scores(const Call& call, const Place& warp,
                                                    const Terms& terms,
                                                    const DropoutStream& dropout,
                                                    ScoreProducts<kColumns> products,
                                                    Accumulator<kColumns> derivatives) {
  GradientWriter<Config, kColumns> writer(call, warp, dropout, products.weight_gradients);
  UNROLL for (int j = 0; j < derivatives.kOwnColumns; ++j) {
    float base[kThreadRows];
    float delta[kThreadRows];
    terms.read(j, base, delta);
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      writer.write(r, j, products.scores.at(r, j), derivatives.at(r, j), base[r], delta[r]);
    }
  }
  return writer.result;
}

// Both halves, for a score function. Its derivative may be NaN where a mask hides the score, so the
// masks come last here. That also spares the registers for the derivatives.
template <class Config, int kColumns, class AnyMask, class Terms, class StagedBias>
DEVICE BlockGradient<kColumns> differentiate_then_mask(const Call& call, const Place& warp,
                                                       const AnyMask& mask, const Terms& terms,
                                                       const StagedBias& staged,
                                                       const DropoutStream& dropout,
                                                       ScoreProducts<kColumns> products) {
  GradientWriter<Config, kColumns> writer(call, warp, dropout, products.weight_gradients);
  RowTerms own[kThreadRows];
  for_each_changed_score<Config>(
      call, warp, staged, products.scores, [&](int r, int j, float score, float derivative) {
        if (r == 0) terms.read(j, own);
        writer.write(r, j, score - own[r].offset, derivative, own[r].base, own[r].delta);
      });
  mask.template for_each_hidden<kColumns>(warp, [&](int r, int j, bool is_hidden) {
    if (is_hidden) writer.result.weights.at(r, j) = writer.result.gradients.at(r, j) = 0;
  });
  return writer.result;
}

template <class Config, int kColumns, class AnyMask, class Terms, class StagedBias>
DEVICE BlockGradient<kColumns> differentiate(const Call& call, const Place& warp,
                                             const AnyMask& mask, const Terms& terms,
                                             bool has_offsets, const StagedBias& staged,
                                             const DropoutStream& dropout,
                                             ScoreProducts<kColumns> products) {
  if constexpr (Config::kScoreFunction) {
    return differentiate_then_mask<Config>(call, warp, mask, terms, staged, dropout, products);
  } else {
    const auto derivatives =
        recompute_scores<Config>(call, warp, mask, terms, has_offsets, staged, products.scores);
    return differentiate_scores<Config>(call, warp, terms, dropout, products, derivatives);
  }
}

// With these and a dP of zero, every excess is one.
template <class Terms>
struct UnitTerms : Terms {
  DEVICE void read(int j, float (&base)[kThreadRows], float (&delta)[kThreadRows]) const {
    Terms::read(j, base, delta);
    delta[0] = delta[1] = -1;
  }

  DEVICE void read(int j, RowTerms (&terms)[kThreadRows]) const {
    Terms::read(j, terms);
    terms[0].delta = terms[1].delta = -1;
  }
};

// Where one warp has S and another dP, dS is the product of these two functions' results. The first
// gives P too.
template <class Config, int kColumns, class AnyMask, class Terms>
DEVICE BlockGradient<kColumns> weights_and_slopes(const Call& call, const Place& warp,
                                                  const AnyMask& mask, const Terms& terms,
                                                  bool has_offsets, const DropoutStream& dropout,
                                                  const Accumulator<kColumns>& scores) {
  return differentiate<Config>(call, warp, mask, UnitTerms<Terms>{terms}, has_offsets,
                               NoStagedBias{}, dropout, ScoreProducts<kColumns>{scores, {}});
}

template <class Config, int kColumns, class Terms>
DEVICE Accumulator<kColumns> excesses(const Call& call, const Place& warp, const Terms& terms,
                                      const DropoutStream& dropout,
                                      const Accumulator<kColumns>& weight_gradients) {
  GradientWriter<Config, kColumns> writer(call, warp, dropout, weight_gradients);
  Accumulator<kColumns> result;
  UNROLL for (int j = 0; j < result.kOwnColumns; ++j) {
    float base[kThreadRows];
    float delta[kThreadRows];
    terms.read(j, base, delta);
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      result.at(r, j) = writer.excess_of(r, j, writer.draw(r, j), delta[r]);
    }
  }
  return result;
}

}  // namespace attnjit::kernel
