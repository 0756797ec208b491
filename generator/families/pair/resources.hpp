// What a kernel of the pair family needs of a multiprocessor.
#pragma once

#include "generator/families/hopper/resources.hpp"
#include "templates/pair/fused/layout.h"

namespace attnjit::generator::pair {

// bf16 weights have the range of f32. The short cut adds -inf to a hidden score, whose bias may be
// anything, and only the forward notices a NaN.
constexpr bool has_short_cut(const Variant& variant) {
  const bool hides_bias = variant.has(Feature::key_mask) &&
                          !variant.has(Feature::finite_key_mask) && variant.has_bias();
  return variant.dtype == DType::bf16 && !variant.has(Feature::sinks) &&
         (variant.pass == Pass::forward || !hides_bias);
}

constexpr bool sums_bias(Pass pass) {
  return pass == Pass::dbias || pass == Pass::dqbias || pass == Pass::dqkvbias;
}

// The batch slices that a block takes at once. With the bias's gradient, there are registers for
// two warpgroups only, so the tile's size decides.
constexpr int slices_of(Pass pass, const Schedule& schedule) {
  return sums_bias(pass) && schedule.block_m == hopper::kGroupRows ? 2 : schedule.entries;
}

kernel::pair::Sizes sizes_of(const Variant& variant, const Schedule& schedule,
                             bool epilogue_buffers = false);

hopper::Resources resources_of(const Variant& variant, const Schedule& schedule);

void check_schedule(const Variant& variant, const Schedule& schedule, Reasons& reasons);

// Cuts a schedule down until it leaves room for the variant's sizes.
Schedule fitted(const Variant& variant, Schedule schedule);

}  // namespace attnjit::generator::pair
