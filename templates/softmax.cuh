// The online softmax of a thread's two rows.
//
// A weight is 2^((score - reference) * to_log2 - kHeadroom), and any reference gives the same
// result as long as the weights stay in range. Without conditional rescale it is the running
// maximum of the raw scores. With it, a block is first tried against the reference as it stands,
// which needs no maximum at all, and is redone only if its weights come out too large.
#pragma once

#include "arguments.h"
#include "fragment.cuh"
#include "ptx/float_pairs.cuh"
#include "ptx/math.cuh"

namespace attnjit::kernel {

// 2^min(x, 127) without the exponential unit, to a relative error of 9e-5.
DEVICE float polynomial_exp2(float x) {
  // Adding this leaves floor(x) + 127, a biased exponent, in the lowest bits.
  constexpr float kRounder = 0x1.8p23f + 127;
  x = ptx::clamp(x, -127.f, 127.f);
  const float rounded = __fadd_rd(x, kRounder);
  const float f = x - (rounded - kRounder);
  const float mantissa = fmaf(fmaf(fmaf(0.07711909f, f, 0.22756439f), f, 0.69514614f), f, 1.f);
  return mantissa * __uint_as_float(__float_as_uint(rounded) << 23);
}

// For a thread's `index`-th score.
template <class Config>
DEVICE float scheduled_exp2(float x, int index) {
  return index % 16 < Config::kPolynomialExp2 ? polynomial_exp2(x) : ptx::exp2(x);
}

// Up to here the rounding of reference * to_log2 is below 2^-14, far less than a weight's own.
constexpr float kLargestFusedBase = 1024;

// What is left of the softmax once all keys are seen. `sum` is still spread over the quad.
struct RowTotals {
  float reference[kThreadRows];
  float sum[kThreadRows];
};

template <class Config>
class Softmax {
  static constexpr bool kIsHalf = Config::kType == Element::f16;
  static constexpr int kHeadroom = kIsHalf ? 0 : 40;

 public:
  using Scores = Accumulator<Config::kBlockN>;
  using Weights = Operand<Config::kType, Config::kBlockN>;

  DEVICE explicit Softmax(const ScoreScale& scale) : scale_(scale) {}

  // After this, `take_next` also serves a tile's first block.
  DEVICE void clear() { totals_ = {{-infinity(), -infinity()}, {0, 0}}; }

  // A tile's first block comes in two calls, because only the second needs `weights` to be free.
  DEVICE void restart(Scores& scores) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) totals_.reference[r] = row_max(scores, r);
    adopt_reference(scores, true);
  }

  // `finish(pairs, step)` may change weights once they are summed. Its work overlaps the
  // exponentials of the steps that follow.
  template <class Finish>
  DEVICE void take_first(Scores& scores, Weights& weights, Finish finish) {
    exponentiate(scores, weights, totals_.sum, finish);
  }

  // Takes a later block, and shrinks `output` if the reference rises.
  template <class Output, class Finish>
  DEVICE void take_next(Scores& scores, Weights& weights, Output& output, Finish finish) {
    float sums[kThreadRows];
    NO_UNROLL for (bool keep_reference = settled_;; keep_reference = false) {
      if (!keep_reference) raise_reference(scores, output);
      exponentiate(scores, weights, sums, finish);
      if (__all_sync(kAllLanes, !keep_reference || (in_range(sums, 0) && in_range(sums, 1)))) break;
    }
    UNROLL for (int r = 0; r < kThreadRows; ++r) totals_.sum[r] += sums[r];
  }

  DEVICE RowTotals totals() const { return totals_; }

  // The sum of a row's weights without their headroom.
  DEVICE static float unscaled(float row_sum) { return row_sum * float(1ull << kHeadroom); }

 private:
  // fp16 weights must not overflow. bf16 weights cannot, but a row's must add up to less than one,
  // so that values near bf16's largest cannot overflow the accumulator.
  static constexpr float kLargestSum = kIsHalf ? 0x1p15f : 0x1p-3f;
  // In the exponent, the headroom would cost an f32 weight its last five bits.
  static constexpr bool kHeadroomIsFactor = Config::kType == Element::f32;

  // False for a NaN.
  DEVICE bool in_range(const float (&block_sums)[kThreadRows], int r) const {
    return (kIsHalf ? block_sums[r] : block_sums[r] + totals_.sum[r]) <= kLargestSum;
  }

  // Two chains, so that each maximum need not wait for the one before.
  DEVICE static float row_max(Scores& scores, int r) {
    float chains[2] = {scores.at(r, 0), scores.at(r, 1)};
    constexpr int kLast = Scores::kOwnColumns - 1;
    UNROLL for (int j = 2; j < kLast - 1; j += 2) {
      float& chain = chains[j / 2 % 2];
      chain = ptx::max_of_three(chain, scores.at(r, j), scores.at(r, j + 1));
    }
    return quad_max(fmaxf(
        ptx::max_of_three(chains[0], scores.at(r, kLast - 1), scores.at(r, kLast)), chains[1]));
  }

  template <class Output>
  DEVICE void raise_reference(Scores& scores, Output& output) {
    float shrink[kThreadRows];
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const float previous = totals_.reference[r];
      totals_.reference[r] = fmaxf(previous, row_max(scores, r));
      shrink[r] = ptx::exp2((previous - finite_reference(r)) * scale_.to_log2);
      totals_.sum[r] *= shrink[r];
    }
    output.scale_rows(shrink);
    // While scores climb steeply, trying the old reference first would be wasted work.
    constexpr float kSteepShrink = 1 / (kLargestSum * float(1ull << kHeadroom));
    adopt_reference(scores, fminf(shrink[0], shrink[1]) > kSteepShrink);
  }

  // Until a row has seen a key its reference is -inf, and -inf - -inf would be NaN.
  DEVICE float finite_reference(int r) const {
    return totals_.reference[r] == -infinity() ? 0 : totals_.reference[r];
  }

  // Usually the reference is folded into the exponent's one multiply-add. A large one is
  // subtracted from the scores first.
  DEVICE void adopt_reference(Scores& scores, bool likely_to_last) {
    float unfused[kThreadRows];
    bool all_fused = true;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const float base = totals_.reference[r] * scale_.to_log2;
      const bool fused = fabsf(base) <= kLargestFusedBase;
      unfused[r] = fused ? 0 : finite_reference(r);
      base_[r] = (fused ? base : 0) + (kHeadroomIsFactor ? 0 : kHeadroom);
      all_fused = all_fused && fused;
    }
    settled_ = Config::kConditionalRescale && __all_sync(kAllLanes, all_fused && likely_to_last);
    if (!__all_sync(kAllLanes, all_fused)) {
      UNROLL for (int i = 0; i < Config::kBlockN / 2; ++i) scores.values[i] -= unfused[i / 2 % 2];
    }
  }

  template <class Finish>
  DEVICE void exponentiate(const Scores& scores, Weights& weights, float (&sums)[kThreadRows],
                           Finish finish) {
    ptx::SumOfPairs row_sums[kThreadRows];
    UNROLL for (int pair = 0; pair < Config::kBlockN / 4; ++pair) {
      const int r = pair % 2;
      float weight[2];
      ptx::multiply_add_two(weight, scores.values + 2 * pair, scale_.to_log2, -base_[r]);
      UNROLL for (int side = 0; side < 2; ++side) {
        weight[side] = scheduled_exp2<Config>(weight[side], 2 * pair + side);
        if (kHeadroomIsFactor) weight[side] *= 1 / float(1ull << kHeadroom);
      }
      pair == r ? row_sums[r].start(weight) : row_sums[r].add(weight);
      weights.steps[pair / 4][pair % 4] = ptx::pack<Config::kType>(weight[0], weight[1]);
      if (pair % 4 == 3) finish(weights.steps[pair / 4], pair / 4);
    }
    UNROLL for (int r = 0; r < kThreadRows; ++r) sums[r] = row_sums[r].total();
  }

  const ScoreScale& scale_;
  RowTotals totals_{};
  float base_[kThreadRows];  // subtracted from score * to_log2
  bool settled_ = false;     // whether the warp tries its next block against this reference
};

}  // namespace attnjit::kernel
