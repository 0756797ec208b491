// The online softmax of a thread's two rows.
//
// A weight is 2^((score - row_max) * to_log2 - headroom). Any row_max gives the same result as long
// as the weights stay in range, so it need not be the true maximum. Without conditional rescale it
// is the running maximum of the unscaled scores, as in FlashAttention. With it, row_max may be
// stale: a block is first tried against the value as it stands, which needs neither a maximum nor a
// rescaling of the output, and is redone only if its sums come out too large.
//
// Weights are summed as floats, but rounded for P V. Against the true maximum the top weight is a
// power of two, so a row that one key dominates gets exactly that key's value. Against a stale one,
// the top weight's rounding would scale the whole output, unless the normaliser has that rounding
// too. A block that may hold such a key takes a rare path, which records it.
//
// Widely spread scores would send most blocks down those paths. Where a kernel has a wait to hide
// it in, a warp that meets such scores therefore searches its next blocks for their maximum first.
#pragma once

#include "abi/arguments.h"
#include "core/fragment.cuh"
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

// Up to here the rounding of row_max * to_log2 is below 2^-14, far less than a weight's own.
constexpr float kLargestFusedBase = 1024;

// What rounding adds to a weight.
template <Element kType>
DEVICE float rounding_of(float weight) {
  return ptx::unpack<kType>(ptx::pack<kType>(weight, 0), false) - weight;
}

// Of this thread's columns. Two chains, so that each maximum need not wait for the one before.
template <class Scores>
DEVICE float own_max(Scores& scores, int r) {
  float chains[2] = {scores.at(r, 0), scores.at(r, 1)};
  constexpr int kLast = Scores::kOwnColumns - 1;
  UNROLL for (int j = 2; j < kLast - 1; j += 2) {
    float& chain = chains[j / 2 % 2];
    chain = ptx::max_of_three(chain, scores.at(r, j), scores.at(r, j + 1));
  }
  return fmaxf(ptx::max_of_three(chains[0], scores.at(r, kLast - 1), scores.at(r, kLast)),
               chains[1]);
}

// What is left of the softmax once all keys are seen.
struct RowTotals {
  float row_max[kThreadRows];
  float sum[kThreadRows];  // still spread over the quad
  float rounding;  // of the dominant weights; to save a register, lane i has that of row i % 2

  // What the output is divided by, where the LSE takes `row_sum`. The whole warp must ask.
  DEVICE float normaliser(int r, float row_sum) const {
    return row_sum + __shfl_sync(kAllLanes, rounding, (lane() & -2) + r);
  }
};

// Stands in for an output that several warps share, and notes by how much the softmax shrinks it.
struct DeferredShrink {
  float rows[kThreadRows] = {1, 1};

  DEVICE void scale_rows(const float (&factors)[kThreadRows]) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) rows[r] *= factors[r];
  }

  // The whole warp must ask.
  DEVICE bool matters() const { return __any_sync(kAllLanes, rows[0] != 1 || rows[1] != 1); }
};

// For a softmax whose weights nothing changes.
constexpr auto keep_weights = [](auto& /*pairs*/, int /*step*/) {};

// Where the loop that may redo a block has its rare paths. At its head, one branch skips them all.
// But a kernel with two softmaxes and no spare register then copies its accumulators in every step.
// A kernel that passes its wait to `update` can have them around that.
enum class RarePaths { at_head, at_tail, around_wait };

template <class Config, RarePaths kRarePaths = RarePaths::at_head>
class Softmax {
  static constexpr bool kIsHalf = Config::kType == Element::f16;
  static constexpr bool kDetectsDominantKeys =
      Config::kConditionalRescale && Config::kType != Element::f32;
  // Without this, a dominant key raises row_max instead. A polynomial's weights may round
  // differently from those worked out afresh, and dropout leaves no register.
  static constexpr bool kCountsRounding =
      kDetectsDominantKeys && Config::kPolynomialExp2 == 0 && !Config::kDropout;
  // Narrower blocks are for short rows, which do not repay a look at their spread.
  static constexpr bool kAdapts =
      kCountsRounding && kRarePaths == RarePaths::around_wait && Config::kBlockN >= 64;

 public:
  using Scores = Accumulator<Config::kBlockN>;
  using Weights = Operand<Config::kType, Config::kBlockN>;

  DEVICE explicit Softmax(const ScoreScale& scale) : scale_(scale) {}

  // After this, `update` also serves a tile's first block.
  DEVICE void clear() { totals_ = {{-infinity(), -infinity()}, {sum_offset(), sum_offset()}, 0}; }

  // A tile's first block comes in two calls, because only the second needs `weights` to be free.
  DEVICE void restart(Scores& scores) {
    bool lags = false;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const float own = own_max(scores, r);
      totals_.row_max[r] = quad_max(own);
      const float gap = (totals_.row_max[r] - own) * scale_.to_log2;
      lags |= gap > kWideGap && gap < kMaskGap;
    }
    totals_.rounding = 0;
    const int lagging = kAdapts ? __popc(__ballot_sync(kAllLanes, lags)) : 0;
    searches_ = lagging >= kLaggingLanes ? kTrialSearches : lagging > 0 ? 1 : 0;
    adopt_row_max(scores);
  }

  // `finish(pairs, step)` may change weights once they are summed. Its work overlaps the
  // exponentials of the steps that follow.
  template <class Finish>
  DEVICE void update_first(Scores& scores, Weights& weights, Finish finish) {
    exponentiate(scores, weights, totals_.sum, finish);
    UNROLL for (int r = 0; r < kThreadRows && kDetectsDominantKeys; ++r) totals_.sum[r] +=
        sum_offset();
  }

  // For any later block. It rescales `output` if row_max rises.
  template <class Output, class Finish>
  DEVICE void update(Scores& scores, Weights& weights, Output& output, Finish finish) {
    float sums[kThreadRows];
    const auto rescale_now = [&](const Shrink& shrink) { rescale(output, shrink); };
    if constexpr (kRarePaths == RarePaths::at_tail && kCountsRounding) {
      NO_UNROLL for (bool keeps = searches_ == 0;; keeps = false) {
        if (!keeps) raise_row_max(scores, rescale_now);
        exponentiate(scores, weights, sums, finish);
        if (__all_sync(kAllLanes, !keeps || is_usual(sums))) break;
        if (count_rounding(scores, sums)) break;
      }
    } else {
      NO_UNROLL for (u32 policy = Config::kConditionalRescale ? searches_ : 1;; policy = kInspect) {
        if (Config::kConditionalRescale) ptx::pin(policy);
        if (policy != kKeep) {
          if (policy == kInspect && count_rounding(scores, sums)) break;
          raise_row_max(scores, rescale_now);
        }
        exponentiate(scores, weights, sums, finish);
        if (__all_sync(kAllLanes, policy != kKeep || is_usual(sums))) break;
      }
    }
    add(sums);
  }

  // The same, while a product has `weights` and `output` until `wait()` returns. A search comes
  // before that. It has its own copy of the exponentials, which leave room to rescale the output.
  template <class Output, class Finish, class Wait>
  DEVICE void update(Scores& scores, Weights& weights, Output& output, Finish finish, Wait wait) {
    if constexpr (!Config::kConditionalRescale) {
      Shrink shrink;
      raise_row_max(scores, [&](const Shrink& found) { shrink = found; });
      ptx::pin(shrink.rows);
      ptx::pin(base_);
      wait();
      float sums[kThreadRows];
      rescale(output, shrink);
      exponentiate(scores, weights, sums, finish);
      add(sums);
    } else if constexpr (!kAdapts) {
      wait();
      update(scores, weights, output, finish);
    } else {
      u32 policy = searches_;
      Shrink shrink{};
      const auto rescale_later = [&](const Shrink& found) { shrink = found; };
      if (policy != kKeep) raise_row_max(scores, rescale_later);
      // One wait serves both paths, since ptxas serialises the products if each has its own.
      ptx::pin(shrink.rows);
      ptx::pin(base_);
      wait();
      ptx::pin(policy);
      float sums[kThreadRows];
      if (policy == kKeep) {
        exponentiate(scores, weights, sums, finish);
        if (__all_sync(kAllLanes, is_usual(sums)) || count_rounding(scores, sums)) return add(sums);
        raise_row_max(scores, rescale_later);
      }
      rescale(output, shrink);
      exponentiate(scores, weights, sums, finish);
      add(sums);
    }
  }

  DEVICE RowTotals totals() const {
    RowTotals totals = totals_;
    UNROLL for (int r = 0; r < kThreadRows; ++r) totals.sum[r] -= sum_offset();
    return totals;
  }

  // The sum of a row's weights without their headroom.
  DEVICE static float unscaled(float row_sum, const ScoreScale& scale) {
    return kIsHalf ? row_sum : row_sum * scale.per_top_weight;
  }

 private:
  // What a warp does about its row_max before it takes a block's exponentials. Any other count
  // means a search.
  static constexpr u32 kKeep = 0;
  static constexpr u32 kInspect = ~0u;  // the block was tried, and went beyond the usual bound

  // Scores are spread widely if they lie this far apart, in powers of two of their weights. Gaps
  // that make a weight underflow are taken for a mask's.
  static constexpr int kWideGap = 8;
  static constexpr int kMaskGap = 126;
  // A first block in which so many lanes lag that far behind their row earns a few searches, which
  // is all that a row loses if one near key dominates it. Each such rise of row_max earns more.
  // Fewer lanes earn one, and a last search earns none: a causal row may have seen too few keys.
  static constexpr int kLaggingLanes = 12;
  static constexpr u32 kTrialSearches = 4;
  static constexpr u32 kSearchesAfterRise = 16;

  // The factors by which all earlier weights fall when row_max rises.
  struct Shrink {
    float rows[kThreadRows];
  };

  // fp16 weights must not overflow. bf16 weights cannot, but a row's must add up to less than one,
  // so that values near bf16's largest cannot overflow the accumulator.
  static constexpr float kLargestSum = kIsHalf ? 0x1p15f : 0x1p-3f;
  // In the exponent, the headroom would cost an f32 weight its last bits.
  static constexpr bool kHeadroomIsFactor = Config::kType == Element::f32;

  // While blocks arrive, each thread's sum is offset by the weight of a score at row_max. Another
  // thread of the quad may hold that score, and without the offset this one's next block would look
  // dominant.
  DEVICE float sum_offset() const {
    return !kDetectsDominantKeys ? 0 : kIsHalf ? 1 : scale_.top_weight;
  }

  // False for a NaN.
  DEVICE bool is_within(float bound, const float (&block_sums)[kThreadRows], int r) const {
    // NOLINTNEXTLINE(*.UndefinedBinaryOperatorResult): kInspect comes only after a try
    return (kIsHalf ? block_sums[r] : totals_.sum[r] + block_sums[r]) <= bound;
  }

  // A block within this bound is in range, and has no key with over 2^7 times the weight of the
  // row's others. On the sum's bits, it takes one instruction.
  DEVICE float usual_bound(int r) const {
    constexpr u32 kDominance = 7 << 23;
    if (!kDetectsDominantKeys) return kLargestSum;
    return __uint_as_float(
        min(__float_as_uint(totals_.sum[r]) + kDominance, __float_as_uint(kLargestSum)));
  }

  DEVICE bool is_usual(const float (&block_sums)[kThreadRows]) const {
    return is_within(usual_bound(0), block_sums, 0) && is_within(usual_bound(1), block_sums, 1);
  }

  DEVICE void add(const float (&block_sums)[kThreadRows]) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) totals_.sum[r] += block_sums[r];
  }

  // For a block beyond the usual bound. If it is still in range, this records the rounding of its
  // top weights. Otherwise it returns false, and the block must be redone.
  DEVICE bool count_rounding(Scores& scores, const float (&block_sums)[kThreadRows]) {
    if (!kCountsRounding) return false;
    const auto in_range = [&](int r) { return is_within(kLargestSum, block_sums, r); };
    if (!__all_sync(kAllLanes, in_range(0) && in_range(1))) return false;
    float rounding[kThreadRows];
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const float top = ptx::exp2(fmaf(own_max(scores, r), scale_.to_log2, -base_[r]));
      rounding[r] = quad_sum(rounding_of<Config::kType>(top));
    }
    totals_.rounding += of_own_row(rounding);
    return true;
  }

  DEVICE static float of_own_row(const float (&x)[kThreadRows]) {
    return ptx::lane_read_afresh() % 2 ? x[1] : x[0];
  }

  // `take(shrink)` must call `rescale`, or have it called before the next exponentials.
  template <class Take>
  DEVICE void raise_row_max(Scores& scores, Take take) {
    Shrink shrink;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const float previous = totals_.row_max[r];
      totals_.row_max[r] = fmaxf(previous, quad_max(own_max(scores, r)));
      shrink.rows[r] = ptx::exp2((previous - finite_row_max(r)) * scale_.to_log2);
    }
    // A search that nothing had planned counts as the first of two.
    searches_ = !kAdapts ? 0 : searches_ == 0 ? 1 : searches_ - 1;
    take(shrink);
    adopt_row_max(scores);
  }

  template <class Output>
  DEVICE void rescale(Output& output, const Shrink& shrink) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      totals_.sum[r] = kDetectsDominantKeys
                           ? fmaf(totals_.sum[r] - sum_offset(), shrink.rows[r], sum_offset())
                           : totals_.sum[r] * shrink.rows[r];
    }
    if (kCountsRounding) totals_.rounding *= of_own_row(shrink.rows);
    const float least = fminf(shrink.rows[0], shrink.rows[1]);
    const bool has_leapt = least > 0 && least < 1.f / (1 << kWideGap);
    if (kAdapts && __any_sync(kAllLanes, has_leapt && searches_ > 0))
      searches_ = kSearchesAfterRise;
    // While scores climb steeply, trying the old row_max first would be wasted work.
    if (Config::kConditionalRescale &&
        !__all_sync(kAllLanes, least * unscaled(kLargestSum, scale_) > 1))
      search_next_block();
    output.scale_rows(shrink.rows);
  }

  DEVICE void search_next_block() { searches_ = kAdapts ? max(searches_, 1u) : 1; }

  // Until a row has seen a key its row_max is -inf, and -inf - -inf would be NaN.
  DEVICE float finite_row_max(int r) const {
    return totals_.row_max[r] == -infinity() ? 0 : totals_.row_max[r];
  }

  // Usually row_max is folded into the exponent's one multiply-add. A large one would round too
  // coarsely there, and is subtracted from the scores first.
  DEVICE void adopt_row_max(Scores& scores) {
    float unfused[kThreadRows];
    bool all_fused = true;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const float base = totals_.row_max[r] * scale_.to_log2;
      const bool fused = fabsf(base) <= kLargestFusedBase;
      unfused[r] = fused ? 0 : finite_row_max(r);
      base_[r] = (fused ? base : 0) + (kIsHalf || kHeadroomIsFactor ? 0 : scale_.headroom);
      all_fused = all_fused && fused;
    }
    if (!__all_sync(kAllLanes, all_fused)) {
      search_next_block();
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
        if (kHeadroomIsFactor) weight[side] *= scale_.top_weight;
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
  u32 searches_ = 1;         // how many of the next blocks start with a search for their maximum
};

}  // namespace attnjit::kernel
