// From products to scores: the scale, softcap, a finite key mask, ALiBi, the bias and boolean
// masks, in that order. Every rounding is spelled out, because the backward must repeat the
// forward's bit for bit.
#pragma once

#include "fragment.cuh"
#include "mask.cuh"
#include "view.cuh"

namespace attnjit::kernel {

// To a relative error of 2e-6. The hardware's tanh has 5e-4, which a cap of 50 would magnify.
DEVICE float accurate_tanh(float x) {
  const float square = __fmul_rn(x, x);
  const float small = fmaf(__fmul_rn(fmaf(square, 2.f / 15, -1.f / 3), square), x, x);
  const float large = fmaf(-2.f, ptx::reciprocal(ptx::exp2(x * (2 * kLog2E)) + 1), 1.f);
  return fabsf(x) < 0.125f ? small : large;
}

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

// For kernels that stage no bias.
struct NoStagedBias {
  DEVICE void read(u32 (&/*pairs*/)[4], int /*step*/) const {}
};

// `slopes` gets softcap's derivative. `staged.read(pairs, step)` gives 16 columns of a bias that
// the family has brought to shared memory.
template <class Config, int kColumns, class StagedBias>
DEVICE void change_scores(const Call& call, const Place& warp, const StagedBias& staged,
                          Accumulator<kColumns>& scores, Accumulator<kColumns>& slopes) {
  if constexpr (!Config::kChangesScores) return;
  constexpr bool kKeyRows = Config::kKeyRows;
  const ScoreChanges& changes = call.changes;
  const ScoreElements<kKeyRows> bias(changes.bias, call.heads, warp);
  const ScoreElements<kKeyRows> mask(changes.mask, call.heads, warp);
  const ScoreElements<kKeyRows, true> key_mask(changes.key_mask, call.heads, warp);
  const float alibi_slope = Config::kAlibi ? *address<float>(changes.alibi_slopes, call.heads,
                                                             warp.sequence.index, warp.head)
                                           : 0;
  const int shift = (kKeyRows ? -1 : 1) * diagonal(call.band, warp.sequence);
  const auto first_distance =
      float(warp.row + row_in_warp(0) + shift - warp.column - column_in_warp(0));

  u32 pairs[4];
  UNROLL for (int j = 0; j < scores.kOwnColumns; ++j) {
    if (Config::kStagedBias && j % 4 == 0) staged.read(pairs, j / 4);
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      float addend = Config::kStagedBias
                         ? ptx::element_of<Config::kType>(pairs + j / 2 % 2 * 2 + r, j % 2)
                     : Config::kBias ? load_element(Config::kBiasType, bias.at(r, j))
                                     : 0;
      if (Config::kAlibi) {
        const int further = 8 * r - j / 2 * 8 - j % 2;
        const float distance = fabsf(first_distance + float(further));
        addend = fmaf(-alibi_slope, distance, addend);
      }
      float& score = scores.at(r, j);
      if (Config::kSoftcap) {
        score = accurate_tanh(__fmul_rn(score, changes.scale_over_softcap));
        slopes.at(r, j) = fmaf(-score, score, 1.f);
      }
      const bool is_masked = Config::kKeyMask && !*key_mask.at(r, j);
      score = scaled_score<Config>(score, Config::kSoftcap ? changes.softcap : changes.scale,
                                   is_masked ? changes.masked_score : 0, addend);
      if (Config::kBooleanMask && !*mask.at(r, j)) score = -infinity();
      if (!Config::kFiniteKeyMask && is_masked) score = -infinity();
    }
  }
}

}  // namespace attnjit::kernel
