// The online softmax of a thread's two rows.
//
// A weight is 2^((score - reference) * to_log2 - kHeadroom). The reference is a running maximum of
// the raw scores; with conditional rescale it may lag behind them by up to kSlack powers of two.
#pragma once

#include "arguments.h"
#include "fragment.cuh"
#include "ptx/math.cuh"

namespace attnjit::kernel {

// 2^x for x < 128 without the exponential unit, to a relative error of 9e-5.
DEVICE float polynomial_exp2(float x) {
  // Adding this leaves floor(x) + 127, a biased exponent, in the lowest bits.
  constexpr float kRounder = 0x1.8p23f + 127;
  x = ptx::max_or_nan(x, -127.f);
  const float rounded = __fadd_rd(x, kRounder);
  const float f = x - (rounded - kRounder);
  const float mantissa = fmaf(fmaf(fmaf(0.07711909f, f, 0.22756439f), f, 0.69514614f), f, 1.f);
  return mantissa * __uint_as_float(__float_as_uint(rounded) << 23);
}

// What is left of the softmax once all keys are seen. `sum` is still spread over the quad.
struct RowTotals {
  float reference[kThreadRows];
  float sum[kThreadRows];
};

template <class Config>
class Softmax {
 public:
  using Scores = Accumulator<Config::kBlockN>;

  // Keeps the sum of weights below one, so that values near bf16's largest cannot overflow the
  // accumulator. fp16 values are too small to do so, and fp16 weights have no range to spare.
  static constexpr int kHeadroom = Config::kType == Element::bf16 ? 40 : 0;

  DEVICE explicit Softmax(const ScoreScale& scale) : scale_(scale) {}

  // Takes the first block of a tile in place of `observe`.
  DEVICE void restart(Scores& scores) {
    float peak[kThreadRows];
    find_peaks(scores, peak);
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      totals_.reference[r] = quad_max(peak[r]);
      totals_.sum[r] = 0;
    }
    adopt_reference(scores);
  }

  // Brings the reference up to a block's scores. Returns whether it moved, in which case the
  // caller multiplies what it has accumulated by `shrink`.
  DEVICE bool observe(Scores& scores, float (&shrink)[kThreadRows]) {
    float peak[kThreadRows];
    find_peaks(scores, peak);
    if (Config::kConditionalRescale &&
        __all_sync(kAllLanes, peak[0] <= limit_[0] && peak[1] <= limit_[1])) {
      return false;
    }
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const float previous = totals_.reference[r];
      totals_.reference[r] = fmaxf(previous, quad_max(peak[r]));
      shrink[r] = ptx::exp2((previous - finite_reference(r)) * scale_.to_log2);
      totals_.sum[r] *= shrink[r];
    }
    adopt_reference(scores);
    return true;
  }

  // Turns quarters kBegin to kEnd of the observed scores into weights.
  template <int kBegin, int kEnd>
  DEVICE void exponentiate(Scores& scores) {
    constexpr int kQuarter = Config::kBlockN / 8;
    UNROLL for (int i = kBegin * kQuarter; i < kEnd * kQuarter; ++i) {
      const int r = i / 2 % 2;
      const float x = fmaf(scores.values[i], scale_.to_log2, -base_[r]);
      scores.values[i] = i % 16 < Config::kPolynomialExp2 ? polynomial_exp2(x) : ptx::exp2(x);
      totals_.sum[r] += scores.values[i];
    }
  }

  DEVICE RowTotals totals() const { return totals_; }

  // The natural logarithm of the sum of e^(scaled score); -inf for a row with no visible key.
  DEVICE static float log_sum_exp(float reference, float row_sum, const ScoreScale& scale) {
    constexpr float kLn2 = 0.6931471805599453f;
    return fmaf(reference, scale.magnitude, ptx::log2(row_sum * float(1ull << kHeadroom)) * kLn2);
  }

 private:
  static constexpr float kSlack = 8;
  // Up to here the rounding of reference * to_log2 is below 2^-14, far less than a weight's own.
  static constexpr float kLargestFusedBase = 1024;

  // Two chains a row, so that each maximum need not wait for the one before.
  DEVICE static void find_peaks(Scores& scores, float (&peak)[kThreadRows]) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      float chains[2] = {scores.at(r, 0), scores.at(r, 1)};
      UNROLL for (int j = 2; j < Scores::kOwnColumns; ++j) {
        chains[j % 2] = fmaxf(chains[j % 2], scores.at(r, j));
      }
      peak[r] = fmaxf(chains[0], chains[1]);
    }
  }

  // Until a row has seen a key its reference is -inf, and -inf - -inf would be NaN.
  DEVICE float finite_reference(int r) const {
    return totals_.reference[r] == -infinity() ? 0 : totals_.reference[r];
  }

  // Usually the reference is folded into the exponent's one multiply-add. A large one is
  // subtracted from the scores first, and its NaN limit brings every later block here as well.
  DEVICE void adopt_reference(Scores& scores) {
    float unfused[kThreadRows];
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const float base = finite_reference(r) * scale_.to_log2;
      const bool fused = fabsf(base) <= kLargestFusedBase;
      unfused[r] = fused ? 0 : finite_reference(r);
      base_[r] = (fused ? base : 0) + kHeadroom;
      limit_[r] = fused ? fmaf(kSlack, ptx::reciprocal(scale_.to_log2), totals_.reference[r])
                        : not_a_number();
    }
    if (__any_sync(kAllLanes, unfused[0] != 0 || unfused[1] != 0)) {
      UNROLL for (int i = 0; i < Config::kBlockN / 2; ++i) scores.values[i] -= unfused[i / 2 % 2];
    }
  }

  const ScoreScale& scale_;
  RowTotals totals_;
  float base_[kThreadRows];   // subtracted from score * to_log2
  float limit_[kThreadRows];  // the largest score that the reference need not move for
};

}  // namespace attnjit::kernel
