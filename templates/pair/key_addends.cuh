// What each key adds to its scores: nothing, the masked score, or -inf past the last key. A warp
// turns the key mask into these.
#pragma once

#include "pair/factors.cuh"
#include "pair/slice_masks.cuh"
#include "scores/score_changes.cuh"

namespace attnjit::kernel::pair {

template <class Config, int kKeys>
struct KeyAddends {
  static constexpr int kCount = Config::kSlices * kKeys;
  using Factors = FactorRows<Config::kSlices, Config::kShortCut ? kKeys : 0>;
  static constexpr ExtrasLayout kLayout = extras_layout(kCount, true, Config::kShortCut);
  static_assert(kCount <= kMostStageKeys);

  u32 address;

  DEVICE Factors factors() const { return {{address}}; }

  // Calls wait() before it writes.
  template <class Wait>
  DEVICE void fill(const MainloopArguments& mainloop, const WorkItem& item, int first_key,
                   Forms forms, Wait wait) const {
    const int own = ptx::lane_read_afresh();  // the producer has no registers for hoisted addresses
    const u32 shown = read_mask(mainloop, item, first_key + own);
    wait();
    _Pragma("unroll 2") for (int i = 0; i < kCount / kWarpSize; ++i) {
      const bool exists = first_key + own + key_offset(i) < mainloop.call.sequences.keys;
      const auto addend = [&](float masked) {
        return !exists ? -infinity() : shown >> i & 1 ? 0 : masked;
      };
      const u32 row = i * kWarpSize + own;
      if (forms.floats)
        ptx::store_shared(float_at(row),
                          __float_as_uint(addend(mainloop.call.changes.masked_score)));
      if (forms.factors) factors().write_key(row, addend(mainloop.pair.masked_product));
    }
  }

  // For the scores of a step, if keys are columns.
  DEVICE Accumulator<Config::kStepN> of_columns(int slice, int key) const {
    Accumulator<Config::kStepN> addends;
    UNROLL for (int j = 0; j < addends.kOwnColumns; j += 4) {
      u32 words[4];
      ptx::load_shared(words, float_at(0) + (slice * kKeys + key + 4 * j + 4 * lane_in_quad()) * 4);
      UNROLL for (int i = 0; i < 8; ++i) {
        addends.at(i % 2, j + i / 2) = __uint_as_float(words[i / 2]);
      }
    }
    return addends;
  }

  // Likewise, if they are a warp's rows.
  DEVICE Accumulator<Config::kStepN> of_rows(int slice, int key) const {
    Accumulator<Config::kStepN> addends;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const u32 word = ptx::load_shared(float_at(row_in_warp(r)) + (slice * kKeys + key) * 4);
      UNROLL for (int j = 0; j < addends.kOwnColumns; ++j) addends.at(r, j) = __uint_as_float(word);
    }
    return addends;
  }

 private:
  DEVICE static int key_offset(u32 i) { return i * kWarpSize % kKeys; }

  // Of every 16 keys, the four that are one thread's columns lie together.
  DEVICE u32 float_at(u32 key) const {
    return address + kLayout.floats +
           (key / 16 * 16 + key % 8 / 2 * 4 + key % 16 / 8 * 2 + key % 2) * 4;
  }

  // A bit for each of this lane's keys, from `first_key` on in each slice. It is set if the mask
  // shows that key.
  DEVICE static u32 read_mask(const MainloopArguments& mainloop, const WorkItem& item,
                              int first_key) {
    if (!Config::kKeyMask) return ~0u;
    const SliceMasks masks(mainloop, item);
    u32 shown = 0;
    _Pragma("unroll 8") for (u32 i = 0; i < kCount / kWarpSize; ++i) {
      shown |= u32(masks.shows(i * kWarpSize / kKeys, first_key + key_offset(i))) << i;
    }
    return shown;
  }
};

// From products to scores, with the roundings of the other families.
template <class Config, int kColumns>
DEVICE void add_mask_and_bias(const Call& call, Accumulator<kColumns>& scores,
                              const Accumulator<kColumns>& addends,
                              const Accumulator<kColumns>& bias) {
  static_assert(!kIsNonlinear<Config>, "the pair family only scales scores and adds to them");
  UNROLL for (int i = 0; i < scores.kValues; ++i) {
    float& score = scores.values[i];
    score = scaled_score<Config>(score, call.changes.scale, addends.values[i], bias.values[i]);
    if (!Config::kFiniteKeyMask && addends.values[i] != 0) score = -infinity();
  }
}

}  // namespace attnjit::kernel::pair
