// The online softmax between 8-bit products, for a thread's two rows.
//
// e4m3 spans only 18 powers of two, and the tensor cores keep 14 bits of its sums. So each block's
// weights are taken against that block's own maximum m_j, and their product with the values starts
// from zero. It is then added in f32, with c the scale and m a bound on all m_j so far:
//
//   P_j = 256 exp(c (S_j - m_j))     share_j = exp(c (m_j - m)) / 256
//   l  += share_j rowsum(P_j)        O      += share_j (P_j V_j)
//
// No weight saturates, a block's top weight is exact, and a far lighter block loses no terms.
#pragma once

#include "indexing/slabs.cuh"
#include "ptx/memory.cuh"
#include "ptx/quantise.cuh"
#include "scores/softmax.cuh"

namespace attnjit::kernel {

// The left operand of P V, in the order of key_of_slot.
struct ByteWeights {
  static constexpr int kSteps = kSlabKeys / kByteStepDepth;
  u32 steps[kSteps][4];
};

// The bits of Q K^T, in an Accumulator's order. They are integers in int8, and floats in e4m3.
struct ByteProducts {
  u32 values[Accumulator<kSlabKeys>::kValues];
};

template <class Config>
class BlockSoftmax {
  // Where nothing changes them, integer scores keep their bits up to the exponent. Their maximum
  // then takes three at a time, and adding to the bits of 1.5 * 2^23 makes them floats.
  static constexpr bool kKeepsIntegers = Config::kInt8Scores && !Config::kChangesScores;
  static constexpr float kIntegerBase = 0x1.8p23f;
  static constexpr u32 kIntegerBits = 0x4b400000;
  // Hopper compares three integers at a time, but only two floats. The largest of some floats has
  // the largest bits, unless all are negative. A warp that meets such a row searches that block and
  // the next few as floats.
  static constexpr bool kComparesBits = __CUDA_ARCH__ == 900 && !kKeepsIntegers;
  static constexpr int kFloatSearches = 8;

 public:
  using Scores = Accumulator<kSlabKeys>;
  using Output = Accumulator<Config::kValueSize>;

  DEVICE BlockSoftmax(const MainloopArguments& mainloop, const Place& warp)
      : scale_(mainloop.call.scale) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const QueryTerms terms = terms_of(mainloop, warp, r);
      factor_[r] = Config::kChangesScores ? terms.factor : positive(terms.factor * scale_.to_log2);
      offset_[r] = terms.offset;
      if (r == 0) value_scale_ = terms.value_scale;
    }
  }

  // What a mask must put in place of a score. As an integer it is below all others.
  DEVICE static float hidden() {
    return kKeepsIntegers ? __uint_as_float(0xff800000 - kIntegerBits) : -infinity();
  }

  // `values` is the address of the block's slab of those, in shared memory.
  DEVICE void read_scales(u32 values) {
    if constexpr (Config::kInt8Scores) {
      ptx::load_shared(
          key_scale_, value_scale_,
          values + Config::kValueSize * kSlabKeys + lane_in_quad() * sizeof(SlabScales));
    }
  }

  // Where a kernel changes scores, they become q . k. Otherwise the scales wait for the exponent.
  DEVICE Scores scores_of(const ByteProducts& products) const {
    Scores scores;
    UNROLL for (int i = 0; i < scores.kValues; ++i) {
      const u32 bits = products.values[i];
      const int r = i / 2 % 2;
      scores.values[i] = !Config::kChangesScores ? __uint_as_float(bits)
                         : Config::kInt8Scores
                             ? fmaf(float(int(bits)), key_scale_ * factor_[r], offset_[r])
                             : __uint_as_float(bits) * factor_[r];
    }
    return scores;
  }

  // Finds the block's maxima. The last block's product may still be on its way to `add`.
  DEVICE void search(Scores& scores, Output& output) {
    float top[kThreadRows];
    const bool by_bits = kComparesBits && float_searches_ == 0;
    if (kComparesBits && !by_bits) --float_searches_;
    const bool is_usual = find_tops(scores, by_bits, top);
    const bool has_missed = by_bits && fminf(top[0], top[1]) < 0;
    if (!__all_sync(kAllLanes, is_usual && !has_missed)) {
      if (kComparesBits && __any_sync(kAllLanes, has_missed)) {
        float_searches_ = kFloatSearches;
        find_tops(scores, false, top);
      }
      raise_bounds(top, output);
      subtract_large(top, scores);
    }
    const float headroom = Config::kType == Element::f16 ? 0 : scale_.headroom;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      share_[r] = ptx::exp2(fmaf(top[r] - bound_[r], to_log2(r), -kLog2TopWeight - headroom));
    }
  }

  // Only once the last block's product is added.
  DEVICE void exponentiate(Scores& scores, ByteWeights& weights) {
    ptx::SumOfPairs sums[kThreadRows];
    UNROLL for (int word = 0; word < 4 * weights.kSteps; ++word) {
      const int r = word % 2;
      float own[2][2];
      UNROLL for (int pair = 0; pair < 2; ++pair) {
        const int j = word / 2 * 4 + 2 * pair;
        const float given[2] = {as_float(scores.at(r, j)), as_float(scores.at(r, j + 1))};
        ptx::multiply_add_two(own[pair], given, slope_[r], -base_[r]);
        UNROLL for (int i = 0; i < 2; ++i) {
          own[pair][i] = scheduled_exp2<Config>(own[pair][i], 4 * word + 2 * pair + i);
        }
        j == 0 ? sums[r].start(own[pair]) : sums[r].add(own[pair]);
      }
      weights.steps[word / 4][word % 4] =
          ptx::four_e4m3(own[0][0], own[0][1], own[1][0], own[1][1]);
    }
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      sum_[r] = fmaf(sums[r].total(), share_[r], sum_[r]);
      product_share_[r] = share_[r] * value_scale_;
    }
  }

  // Depends on all that `exponentiate` computes.
  DEVICE u32 result(const ByteWeights& weights) const {
    u32 bits = __float_as_uint(sum_[0]) | __float_as_uint(sum_[1]);
    UNROLL for (int i = 0; i < 4 * weights.kSteps; ++i) bits |= weights.steps[i / 4][i % 4];
    return bits;
  }

  // Adds the weights' product with the values' columns from `column` on.
  template <int kColumns>
  DEVICE void add(Output& output, const Accumulator<kColumns>& product, int column) const {
    UNROLL for (int i = 0; i < product.kValues && column / 2 + i < output.kValues; ++i) {
      float& own = output.values[column / 2 + i];
      own = fmaf(product.values[i], product_share_[i / 2 % 2], own);
    }
  }

  // The terms are read again, since the main loop has no registers to keep them in.
  DEVICE RowTotals totals(const MainloopArguments& mainloop, const Place& warp) const {
    RowTotals totals{{bound_[0], bound_[1]}, {sum_[0], sum_[1]}, 0};
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      if (warp.sequence.keys.count == 0) totals.sum[r] = 0;  // its slab was never written
      if (Config::kChangesScores) continue;
      const QueryTerms terms = terms_of(mainloop, warp, r);
      totals.row_max[r] = fmaf(bound_[r], terms.factor, terms.offset);
    }
    return totals;
  }

 private:
  static constexpr float kLargest = 0x1.fffffep127f;
  static constexpr float kLog2TopWeight = 8;
  static constexpr float kLog2Margin = 8;  // of a new bound over its block, so that few rise again

  // A thread's second row has the first one's value_scale, and is unused if the first is.
  DEVICE static QueryTerms terms_of(const MainloopArguments& mainloop, const Place& warp, int r) {
    const Span& queries = warp.sequence.queries;
    const int row = warp.row + ptx::lane_read_afresh() / 4 + 8 * r;
    if (!uses(queries, row)) return {1, 0, 1, 0};
    return *address<QueryTerms>(mainloop.terms, warp.sequence.batch, warp.head,
                                queries.start + row);
  }

  // A factor of zero would turn a hidden score into NaN.
  DEVICE static float positive(float factor) { return ptx::max_or_nan(factor, 0x1p-126f); }

  DEVICE static float finite(float top) { return top == -infinity() ? 0 : top; }

  DEVICE static float own_integer_max(Scores& scores, int r) {
    const auto at = [&](int j) { return __float_as_int(scores.at(r, j)); };
    int chains[2] = {at(0), at(1)};
    UNROLL for (int j = 2; j < Scores::kOwnColumns; j += 2) {
      chains[j / 2 % 2] = max(max(chains[j / 2 % 2], at(j)), at(j + 1));
    }
    return __int_as_float(max(chains[0], chains[1]));
  }

  // An integer comes out greater by kIntegerBase.
  DEVICE static float as_float(float score) {
    return kKeepsIntegers ? __uint_as_float(__float_as_uint(score) + kIntegerBits) : score;
  }

  // With the key's scale, but not the row's factor.
  DEVICE float value_of(float integer_score) const {
    return __fmul_rn(as_float(integer_score) - kIntegerBase, key_scale_);
  }

  DEVICE float to_log2(int r) const { return Config::kChangesScores ? scale_.to_log2 : factor_[r]; }

  // Whether the base rounds too coarsely. With integers, that rounding stays below a score's last
  // unit, so it need only keep the top weight in range.
  DEVICE bool is_large(int r) const {
    return fabsf(base_[r]) > (kKeepsIntegers ? 0x1p19f : kLargestFusedBase);
  }

  // Returns whether this thread's rows need no rare path.
  DEVICE bool find_tops(Scores& scores, bool by_bits, float (&top)[kThreadRows]) {
    if (kKeepsIntegers || by_bits) {
      UNROLL for (int r = 0; r < kThreadRows; ++r) top[r] = own_integer_max(scores, r);
    } else {
      UNROLL for (int r = 0; r < kThreadRows; ++r) top[r] = own_max(scores, r);
    }
    bool is_usual = true;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      top[r] = quad_max(kKeepsIntegers ? value_of(top[r]) : top[r]);
      slope_[r] = kKeepsIntegers ? positive(key_scale_ * to_log2(r)) : to_log2(r);
      base_[r] = fmaf(finite(top[r]), to_log2(r), -kLog2TopWeight);
      if (kKeepsIntegers) base_[r] = fmaf(kIntegerBase, slope_[r], base_[r]);
      is_usual = is_usual && top[r] <= bound_[r] && !is_large(r);
    }
    return is_usual;
  }

  DEVICE void raise_bounds(const float (&top)[kThreadRows], Output& output) {
    float shrink[kThreadRows];
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const float previous = bound_[r];
      const float margin = fminf(kLog2Margin * ptx::reciprocal(to_log2(r)), 0x1p100f);
      if (top[r] > previous) bound_[r] = top[r] + margin;
      shrink[r] = ptx::exp2((previous - bound_[r]) * to_log2(r));
      sum_[r] *= shrink[r];
      product_share_[r] *= shrink[r];
    }
    output.scale_rows(shrink);
  }

  // Takes the maximum off the scores first, where their base is large.
  DEVICE void subtract_large(const float (&top)[kThreadRows], Scores& scores) {
    if (!__any_sync(kAllLanes, is_large(0) || is_large(1))) return;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      if (!is_large(r)) continue;
      slope_[r] = to_log2(r);
      base_[r] = -kLog2TopWeight;
      UNROLL for (int j = 0; j < scores.kOwnColumns; ++j) {
        float& score = scores.at(r, j);
        score = __fadd_rn(kKeepsIntegers ? value_of(score) : score, -finite(top[r]));
        if (kKeepsIntegers) score = __uint_as_float(__float_as_uint(score) - kIntegerBits);
      }
    }
  }

  const ScoreScale& scale_;
  float factor_[kThreadRows];  // the terms' own if scores are changed, and else times to_log2
  float offset_[kThreadRows];
  float key_scale_ = 1;
  float value_scale_;
  float bound_[kThreadRows] = {-kLargest, -kLargest};
  float sum_[kThreadRows] = {};  // still spread over the quad
  float slope_[kThreadRows];     // an exponent is score * slope - base
  float base_[kThreadRows];
  float share_[kThreadRows];
  float product_share_[kThreadRows] = {};
  int float_searches_ = 0;  // before the next one by bits
};

}  // namespace attnjit::kernel
