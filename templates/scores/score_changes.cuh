// From products to scores: the scale, softcap, a score function, a finite key mask, ALiBi, the bias
// and boolean masks, in that order. Every rounding is spelled out, because the backward must repeat
// the forward's bit for bit.
#pragma once

#include "core/fragment.cuh"
#include "core/view.cuh"
#include "functions/calls.cuh"
#include "indexing/mask.cuh"
#include "scores/softcap.cuh"

namespace attnjit::kernel {

// The elements of a tensor that lie at a thread's scores. Those outside the sequence repeat one
// from within it.
template <bool kKeyRows, bool kPerKey = false>
class ScoreElements {
 public:
  DEVICE ScoreElements(const StridedView& view, const Heads& heads, const Place& warp)
      : columns_(columns_of(warp.sequence, kKeyRows)),
        first_column_(warp.column),
        column_stride_(stride(view, !kKeyRows)) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      rows_[r] = address(view, heads, warp.sequence.batch, warp.head) +
                 nearest_row(rows_of(warp.sequence, kKeyRows), warp.row + row_in_warp(r)) *
                     stride(view, kKeyRows);
    }
  }

  DEVICE const char* at(int r, int j) const {
    return rows_[r] + nearest_row(columns_, first_column_ + column_in_warp(j)) * column_stride_;
  }

  // Two neighbours in a block that has_bias_pairs.
  DEVICE Pair<Element::f32> pair_at(int r, int j) const {
    return reinterpret_cast<const Pair<Element::f32>*>(
        rows_[r])[(first_column_ + column_in_warp(0)) / 2 + 2 * j];
  }

 private:
  // A stride that is known to be zero lets the compiler drop the repeated loads.
  DEVICE static long long stride(const StridedView& view, bool of_keys) {
    return of_keys ? view.column_stride : kPerKey ? 0 : view.row_stride;
  }

  const char* rows_[kThreadRows];
  Span columns_;
  int first_column_;
  long long column_stride_;
};

// A finite key mask is added and rounded first, as in OpenFold: -1e9 then swallows the product and
// the bias one after the other. `key_addend` counts only under such a mask.
template <class Config>
DEVICE float scaled_score(float product, float factor, float key_addend, float addend) {
  if (!Config::kFiniteKeyMask) return fmaf(product, factor, addend);
  const float lowered = fmaf(product, factor, key_addend);
  return Config::kBias || Config::kAlibi ? __fadd_rn(lowered, addend) : lowered;
}

// Whether threads read the masks that hide scores element by element, for want of a summary. Beside
// a summarised mask for each score, they still read a key mask.
template <class Config>
constexpr bool kReadsMatrix = Config::kBooleanMask && !Config::kSummarised;
template <class Config>
constexpr bool kReadsKeyMask = Config::kKeyMask && (Config::kFiniteKeyMask ||
                                                    Config::kBooleanMask || !Config::kSummarised);
template <class Config>
constexpr bool kReadsMasks = kReadsMatrix<Config> || kReadsKeyMask<Config>;

// An additive mask's bits can stand in for it.
template <class Config, class AnyMask>
DEVICE bool adds_bias(const AnyMask& mask) {
  if constexpr (Config::kAdditiveMask) return mask.has_values;
  return Config::kBias;
}

template <class Config>
struct WithoutBias : Config {
  static constexpr bool kBias = false;
  static constexpr bool kStagedBias = false;
};

// Where has_bias_pairs holds, a thread loads two of an f32 bias's elements at once.
template <class Config>
struct WithBiasPairs : Config {
  static constexpr bool kBiasPairs = true;
};

template <int kColumns>
DEVICE bool has_bias_pairs(const Call& call, const Place& warp) {
  return call.changes.has_bias_pairs && warp.column + kColumns <= warp.sequence.keys.count;
}

// For kernels that stage no bias.
struct NoStagedBias {
  DEVICE void read(u32 (&/*pairs*/)[4], int /*step*/) const {}
};

// The score after the scale and the built-in transforms is value * factor.
struct TransformedScore {
  float value;
  float factor;
  float derivative;  // in the scaled product; the scale itself is applied to dQ and dK
};

// Whether a score is more than a scaled product plus an addend, so that the backward must multiply
// by a derivative.
template <class Config>
constexpr bool kIsNonlinear = Config::kSoftcap || Config::kScoreFunction;

// The built-in nonlinear options, with their derivatives. A new one needs a case here, and its flag
// in kIsNonlinear; the main loops know only those two.
template <class Config, bool kIsNearZero = false>
DEVICE TransformedScore transform_score(const ScoreChanges& changes, float product) {
  if (!Config::kSoftcap) return {product, changes.scale, 1};
  const float tangent = softcap_tanh<kIsNearZero>(__fmul_rn(product, changes.scale_over_softcap));
  return {tangent, changes.softcap, fmaf(-tangent, tangent, 1.f)};
}

// Calls action(r, j, score, derivative), column by column. `staged.read(pairs, step)` gives 16
// columns of a bias that the family has brought to shared memory.
template <class Config, bool kIsNearZero = false, int kColumns, class StagedBias, class Action>
DEVICE void for_each_changed_score(const Call& call, const Place& warp, const StagedBias& staged,
                                   Accumulator<kColumns>& products, Action action,
                                   float hidden = -infinity()) {
  constexpr bool kKeyRows = Config::kKeyRows;
  const ScoreChanges& changes = call.changes;
  const ScoreElements<kKeyRows> bias(changes.bias, call.heads, warp);
  const ScoreElements<kKeyRows> mask(changes.mask, call.heads, warp);
  const ScoreElements<kKeyRows, true> key_mask(changes.key_mask, call.heads, warp);
  const float alibi_slope = Config::kAlibi ? *address<float>(changes.alibi_slopes, call.heads,
                                                             warp.sequence.index, warp.head)
                                           : 0;
  const int shift = (kKeyRows ? -1 : 1) * (diagonal(call.band, warp.sequence) + call.alibi_shift);
  const auto first_distance =
      float(warp.row + row_in_warp(0) + shift - warp.column - column_in_warp(0));
  // Unless they are scaled here, the backward's scores have yet to get the scale's sign.
  const bool lacks_sign = !Config::kChangesScores && Config::kRecomputesWeights;
  if (lacks_sign) hidden *= call.scale.signed_to_log2;

  u32 pairs[4];
  Pair<Element::f32> wide_pairs[kThreadRows];
  UNROLL for (int j = 0; j < products.kOwnColumns; ++j) {
    if (Config::kStagedBias && j % 4 == 0) staged.read(pairs, j / 4);
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      if (Config::kBiasPairs && j % 2 == 0) wide_pairs[r] = bias.pair_at(r, j);
      float addend = Config::kBiasPairs ? ptx::unpack<Element::f32>(wide_pairs[r], j % 2)
                     : Config::kStagedBias
                         ? ptx::element_of<Config::kType>(pairs + j / 2 % 2 * 2 + r, j % 2)
                     : Config::kBias ? load_element(Config::kBiasType, bias.at(r, j))
                                     : 0;
      if (Config::kAlibi) {
        const int further = 8 * r - j / 2 * 8 - j % 2;
        const float distance = fabsf(first_distance + float(further));
        addend = fmaf(-alibi_slope, distance, addend);
      }
      auto [score, factor, derivative] =
          transform_score<Config, kIsNearZero>(changes, products.at(r, j));
      if constexpr (Config::kScoreFunction) {
        const auto changed =
            call_score_function<Config>(call, warp, r, j, __fmul_rn(score, factor));
        score = changed.value;
        factor = 1;
        derivative *= changed.derivative;
      }
      const bool is_masked = kReadsKeyMask<Config> && !*key_mask.at(r, j);
      if (Config::kChangesScores &&
          (!Config::kScoreFunction || Config::kBias || Config::kAlibi || Config::kFiniteKeyMask))
        score = scaled_score<Config>(score, factor, is_masked ? changes.masked_score : 0, addend);
      if ((kReadsMatrix<Config> && !*mask.at(r, j)) || (!Config::kFiniteKeyMask && is_masked))
        score = hidden;
      // A hidden score's weight of zero cancels only a finite derivative.
      if (Config::kScoreFunction && !(fabsf(derivative) < infinity()) && score == -infinity())
        derivative = 0;
      action(r, j, score, derivative);
    }
  }
}

// In place. The forward ignores `derivatives`, which then cost nothing. `hidden` counts only where
// masks are all that there is to apply.
template <class Config, int kColumns, class AnyMask, class StagedBias>
DEVICE void change_scores(const Call& call, const Place& warp, const AnyMask& mask,
                          const StagedBias& staged, Accumulator<kColumns>& scores,
                          Accumulator<kColumns>& derivatives, float hidden = -infinity()) {
  const auto change = [&](int r, int j, float score, float derivative) {
    scores.at(r, j) = score;
    derivatives.at(r, j) = derivative;
  };
  if constexpr (Config::kAdditiveMask) {
    if (!adds_bias<Config>(mask))
      return for_each_changed_score<WithoutBias<Config>>(call, warp, staged, scores, change);
  } else if constexpr (Config::kSoftcap && !Config::kScoreFunction) {
    if (are_near_zero(call.changes, scores))
      return for_each_changed_score<Config, true>(call, warp, staged, scores, change);
  }
  if constexpr (Config::kBias && Config::kBiasType == Element::f32 && !Config::kKeyRows) {
    if (has_bias_pairs<kColumns>(call, warp))
      return for_each_changed_score<WithBiasPairs<Config>>(call, warp, staged, scores, change);
  }
  if constexpr (Config::kChangesScores || kReadsMasks<Config>)
    for_each_changed_score<Config>(call, warp, staged, scores, change, hidden);
}

}  // namespace attnjit::kernel
