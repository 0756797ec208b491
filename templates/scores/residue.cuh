// A row's score gradients add up to a known number, usually zero. Those that a kernel multiplies
// miss it by a residue, since the output and they themselves were rounded. Trained keys can have a
// large part in common, which cancels in the true dQ but multiplies the residue. So
//
//   dQ = dS K - residue * common part.
//
// With a sink, the known number comes from delta. The measured residue then has all of delta's
// error, of which the score gradients have only the keys' share. So only that share of it is
// removed. That also makes it harmless that the known number cancels where the share is tiny.
//
// Summing the residue takes time, so a warp does it only if helpers/common_keys.cuh found such a
// part in its keys.
#pragma once

#include "core/view.cuh"
#include "indexing/sequence.cuh"
#include "ptx/mma.cuh"

namespace attnjit::kernel {

DEVICE u32 common_keys_slot(const CommonKeys& table, const Place& place) {
  return place.head * table.sequences + place.sequence.index;
}

// Zero if the keys of this place need no correction. `Inputs` is whatever has their table: a main
// loop's arguments, or the tangents of those.
template <class Config, class Inputs>
DEVICE float common_fraction(const Inputs& inputs, const Place& place) {
  const CommonKeys& table = inputs.common_keys;
  return Config::kHasResidue && table.fractions ? table.fractions[common_keys_slot(table, place)]
                                                : 0;
}

// The whole warp must ask.
DEVICE bool has_any_common_part(const CommonKeys& table) {
  int found = 0;
  UNROLL for (int i = 0; i < kMostCommonKeySearchers; i += kWarpSize) {
    found |= table.finds[min(i + lane(), table.searchers - 1)];
  }
  return __any_sync(kAllLanes, found != 0);
}

// The residues of a warp's 16 queries. Only the whole warp may call its functions.
//
// A tensor-core product with ones sums a step in one instruction, where unpacking and adding take
// sixteen. The latter suits a kernel whose tensor cores are busy meanwhile.
template <class Config, bool kHasTensorCoresFree = true>
class Residue {
  static constexpr Element kType = Config::kType;
  static constexpr bool kMultiplies = kHasTensorCoresFree && __CUDA_ARCH__ >= 800;

 public:
  Residue() = default;

  DEVICE explicit Residue(bool matters) : fraction_(matters ? 1 : 0) {}
  template <class Inputs>
  DEVICE Residue(const Inputs& inputs, const Place& warp)
      : fraction_(common_fraction<Config>(inputs, warp)) {}

  // The vote is here, so that the constructor does not wait for its load.
  DEVICE bool matters() const {
    return Config::kHasResidue && __any_sync(kAllLanes, fraction_ != 0);
  }

  template <int kColumns>
  DEVICE void add(const Operand<kType, kColumns>& gradients) {
    if constexpr (Config::kHasResidue && kMultiplies) {
      constexpr u32 kOnes = kType == Element::f16 ? 0x3c003c00 : 0x3f803f80;
      const u32 ones[2] = {kOnes, kOnes};
      float products[4] = {};
      UNROLL for (const auto& step : gradients.steps) ptx::mma<kType>(products, step, ones);
      UNROLL for (int r = 0; r < kThreadRows; ++r) sums_[r] += products[2 * r];
    } else if constexpr (Config::kHasResidue) {
      gradients.add_rows_to(sums_);
    }
    if (Config::kHasResidue) ptx::pin(sums_);
  }

  // Returns the corrected sums, which are dQ's columns from `column` on. Where the keys come in
  // chunks, each with a residue of its own, `has_known_sum` must be set for just one of them.
  template <int kColumns, class Inputs>
  DEVICE Accumulator<kColumns> removed_from(Accumulator<kColumns> sums, const Inputs& inputs,
                                            const Place& warp, int column,
                                            bool has_known_sum = true) const {
    constexpr int kAllColumns = common_key_columns(Config::kHeadSize);
    const CommonKeys& table = inputs.common_keys;
    const u32* const pairs = reinterpret_cast<const u32*>(table.means) +
                             (u64(common_keys_slot(table, warp)) * kAllColumns + column) / 2 +
                             ptx::lane_read_afresh() % 4;
    const float fraction = common_fraction<Config>(inputs, warp);
    float factors[kThreadRows];
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const RowGradient known = known_of(inputs, warp, r);
      factors[r] = -fraction * of_row(r, has_known_sum ? known.sum : 0, known.key_share);
    }
    UNROLL for (int j = 0; j < sums.kOwnColumns; ++j) {
      const u32 pair = column + j / 2 * 8 < kAllColumns ? pairs[j / 2 * 4] : 0;
      const float mean = ptx::element_of<kType>(&pair, j % 2);
      UNROLL for (int r = 0; r < kThreadRows; ++r) sums.at(r, j) =
          fmaf(factors[r], mean, sums.at(r, j));
    }
    return sums;
  }

  // Part of the residue is the error of the row's delta, which also spoils dK. The rest is noise
  // that dK has anyway, so adding half makes no dK worse. No warp of this kernel may read these
  // rows' terms again.
  DEVICE void add_to_deltas(const MainloopArguments& mainloop, const Place& warp) const {
    const float residues[kThreadRows] = {of_row(0, known_of(mainloop, warp, 0).sum),
                                         of_row(1, known_of(mainloop, warp, 1).sum)};
    const int row = warp.row + row_in_warp(lane() % 2);
    if (lane_in_quad() >= kThreadRows || !uses(warp.sequence.queries, row)) return;
    address<RowTerms>(mainloop.terms, warp.sequence.batch, warp.head,
                      warp.sequence.queries.start + row)
        ->delta += 0.5f * (lane() % 2 ? residues[1] : residues[0]);
  }

 private:
  template <class Inputs>
  DEVICE static RowGradient known_of(const Inputs& inputs, const Place& warp, int r) {
    const RowView& known = inputs.common_keys.row_gradients;
    if (!known.data) return {0, 1};
    return *address<RowGradient>(known, warp.sequence.batch, warp.head,
                                 nearest_row(warp.sequence.queries, warp.row + row_in_warp(r)));
  }

  // A score gradient that has overflowed reaches no more results than it would anyway.
  DEVICE float of_row(int r, float known_sum, float share = 1) const {
    const float residue = share * ((kMultiplies ? sums_[r] : quad_sum(sums_[r])) - known_sum);
    return fabsf(residue) < infinity() ? residue : 0;
  }

  float fraction_ = 0;  // only tested; it is read again for its value
  float sums_[kThreadRows] = {};
};

}  // namespace attnjit::kernel
