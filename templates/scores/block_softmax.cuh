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

// The left operand of P V, in the order of slot_of_key.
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
 public:
  using Scores = Accumulator<kSlabKeys>;
  using Output = Accumulator<Config::kValueSize>;

  DEVICE BlockSoftmax(const MainloopArguments& mainloop, const Place& warp)
      : scale_(mainloop.call.scale) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const QueryTerms terms = terms_of(mainloop, warp, r);
      factor_[r] = terms.factor;
      offset_[r] = terms.offset;
      if (r == 0) value_scale_ = terms.value_scale;
      if (Config::kChangesScores) continue;
      // Zero would turn a hidden score into NaN.
      const float magnitude = ptx::clamp(fabsf(terms.factor) * scale_.to_log2, 0x1p-126f, kLargest);
      factor_[r] = terms.factor < 0 ? -magnitude : magnitude;
    }
    has_negative_ = __any_sync(kAllLanes, factor_[0] < 0 || factor_[1] < 0);
  }

  // Where a kernel changes scores, they become q . k. Otherwise the row's factor waits for the
  // exponent. `values` is the address of the block's slab, in shared memory.
  DEVICE Scores scores_of(const ByteProducts& products, u32 values) {
    Scores scores;
    UNROLL for (int i = 0; i < scores.kValues; ++i) {
      const u32 bits = products.values[i];
      scores.values[i] = Config::kInt8Scores ? float(int(bits)) : __uint_as_float(bits);
    }
    if constexpr (Config::kKeyScales) {
      const u32 scales = values + Config::kValueSize * kSlabKeys;
      value_scale_ = __uint_as_float(ptx::load_shared(scales + kSlabKeys * sizeof(float)));
      UNROLL for (int j = 0; j < scores.kOwnColumns; j += 4) {
        u32 own[4];
        ptx::load_shared(own, scales + (j + lane_in_quad()) * kChunkBytes);
        UNROLL for (int i = 0; i < 8; ++i) scores.at(i / 4, j + i % 4) *=
            __uint_as_float(own[i % 4]);
      }
    }
    if constexpr (Config::kChangesScores) {
      UNROLL for (int i = 0; i < scores.kValues; ++i) {
        scores.values[i] = fmaf(scores.values[i], factor_[i / 2 % 2], offset_[i / 2 % 2]);
      }
    } else if (has_negative_) {
      scores.scale_rows({copysignf(1, factor_[0]), copysignf(1, factor_[1])});
    }
    return scores;
  }

  // Finds the block's maxima. The last block's product may still be on its way to `add`.
  DEVICE void search(Scores& scores, Output& output) {
    float top[kThreadRows];
    bool is_usual = true;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      top[r] = quad_max(own_max(scores, r));
      base_[r] = top[r] == -infinity() ? 0 : top[r] * to_log2(r);
      is_usual = is_usual && top[r] <= bound_[r] && fabsf(base_[r]) <= kLargestFusedBase;
    }
    if (!__all_sync(kAllLanes, is_usual)) {
      raise_bounds(top, output);
      subtract_large(top, scores);
    }
    const float headroom = Config::kType == Element::f16 ? 0 : scale_.headroom;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      base_[r] -= kLog2TopWeight;
      share_[r] = ptx::exp2(fmaf(top[r] - bound_[r], to_log2(r), -kLog2TopWeight - headroom));
    }
  }

  // Only once the last block's product is added.
  DEVICE void exponentiate(Scores& scores, ByteWeights& weights) {
    ptx::SumOfPairs sums[kThreadRows];
    UNROLL for (int word = 0; word < 4 * weights.kSteps; ++word) {
      const int r = word % 2;
      float own[2][2];
      UNROLL for (int half = 0; half < 2; ++half) {
        const int j = word / 2 * 4 + 2 * half;
        ptx::multiply_add_two(own[half], &scores.at(r, j), to_log2(r), -base_[r]);
        UNROLL for (int i = 0; i < 2; ++i) {
          own[half][i] = scheduled_exp2<Config>(own[half][i], 4 * word + 2 * half + i);
        }
        j == 0 ? sums[r].start(own[half]) : sums[r].add(own[half]);
      }
      weights.steps[word / 4][word % 4] =
          ptx::four_e4m3(own[0][0], own[0][1], own[1][0], own[1][1]);
    }
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      sum_[r] = fmaf(sums[r].total(), share_[r], sum_[r]);
      product_share_[r] = share_[r] * value_scale_;
    }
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
    UNROLL for (int r = 0; r < kThreadRows && !Config::kChangesScores; ++r) {
      const QueryTerms terms = terms_of(mainloop, warp, r);
      totals.row_max[r] = fmaf(bound_[r], fabsf(terms.factor), terms.offset);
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

  DEVICE float to_log2(int r) const {
    return Config::kChangesScores ? scale_.to_log2 : fabsf(factor_[r]);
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

  // Folded into the exponent's multiply-add, a large maximum would round too coarsely.
  DEVICE void subtract_large(const float (&top)[kThreadRows], Scores& scores) {
    float large[kThreadRows];
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const bool is_large = fabsf(base_[r]) > kLargestFusedBase;
      large[r] = is_large ? top[r] : 0;
      if (is_large) base_[r] = 0;
    }
    UNROLL for (int i = 0; i < scores.kValues; ++i) scores.values[i] -= large[i / 2 % 2];
  }

  const ScoreScale& scale_;
  float factor_[kThreadRows];  // the terms' own if scores are changed, and else times to_log2
  float offset_[kThreadRows];
  float value_scale_;
  bool has_negative_;
  float bound_[kThreadRows] = {-kLargest, -kLargest};
  float sum_[kThreadRows] = {};  // still spread over the quad
  float base_[kThreadRows];      // subtracted from score * to_log2
  float share_[kThreadRows];
  float product_share_[kThreadRows] = {};
};

}  // namespace attnjit::kernel
