// Sums that any thread may add to, and that still repeat bit for bit: they are 64-bit integers,
// whose order of addition does not matter.
//
// The terms are worked out twice. The first time only bounds the total of their magnitudes, by
// counting how many warps' totals have each exponent. That sets the unit for the second time, at
// about 2^-61 of the bound.
#pragma once

#include "helpers/rows.cuh"

namespace attnjit::kernel {

class FixedPointUnit {
 public:
  DEVICE explicit FixedPointUnit(const FixedPointSums& sums) {
    float bound = 0;  // over 2^(top - 126), which exceeds any float whose exponent field is `top`
    int top = 0;
    _Pragma("unroll 16") for (int exponent = kFloatExponents - 1; exponent >= 0; --exponent) {
      const u64 count = sums.magnitudes[exponent];
      if (count != 0 && bound == 0) top = exponent;
      bound += float(count) * power_of_two(max(min(exponent - top, 0), -126));
    }
    const int log2_bound = top - 126 + int(__float_as_uint(fmaxf(bound, 1)) >> 23) - 126;
    half_shift_ = (62 - log2_bound) >> 1;
    is_finite_ = top != kFloatExponents - 1;
  }

  // The shift comes in two halves, since its whole can pass a float's range.
  DEVICE u64 to_units(float term) const {
    return __float2ll_rn(term * power_of_two(half_shift_) * power_of_two(half_shift_));
  }

  // NaN, if any term of any sum was not finite.
  DEVICE float from_units(u64 sum) const {
    const float half_unit = is_finite_ ? power_of_two(-half_shift_) : 0 * infinity();
    return float(static_cast<long long>(sum)) * half_unit * half_unit;
  }

 private:
  DEVICE static float power_of_two(int exponent) { return __uint_as_float((exponent + 127) << 23); }

  int half_shift_;
  bool is_finite_;
};

struct Term {
  u64 element;
  float value;
};

// A thread's terms. Those that follow each other to one element cost a single atomic.
class FixedPointAdder {
 public:
  DEVICE FixedPointAdder(const FixedPointSums& sums, bool measures)
      : sums_(sums), measures_(measures), unit_(sums) {}

  template <int kCount>
  DEVICE void add(const Term (&terms)[kCount]) {
    if (measures_) {
      UNROLL for (int i = 0; i < kCount; ++i) pending_ += fabsf(terms[i].value);
      return;
    }
    UNROLL for (int i = 0; i < kCount; ++i) {
      if (terms[i].element != element_) flush();
      element_ = terms[i].element;
      pending_ += terms[i].value;
    }
  }

  // For the whole warp, after work whose bounds are the same in every run.
  DEVICE void finish() {
    if (!measures_) return flush();
    const float total = warp_sum(pending_);
    if (lane() == 0 && total != 0)
      atomicAdd(&sums_.magnitudes[__float_as_uint(total) >> 23 & 0xff], 1ull);
    pending_ = 0;
  }

 private:
  DEVICE void flush() {
    if (pending_ != 0) atomicAdd(&sums_.sums[element_], unit_.to_units(pending_));
    pending_ = 0;
  }

  const FixedPointSums& sums_;
  bool measures_;
  FixedPointUnit unit_;
  u64 element_ = 0;
  float pending_ = 0;
};

}  // namespace attnjit::kernel
