// The portable family's default schedules. They are the fastest on an H100, and are cut down to fit
// other architectures.

#include <algorithm>

#include "generator/families/portable/family.hpp"

namespace attnjit::generator::portable {
namespace {

// Two strips halve a warp's reads of shared memory, which otherwise limit it. Two blocks of four
// warps fall out of step and fill each other's gaps, as one of eight does not.
constexpr Schedule kTwoStrips{.block_m = 128, .block_n = 64, .strips = 2};
constexpr Schedule kFewRows{.block_m = 64, .block_n = 64};

Schedule fused_schedule(const Variant& variant) {
  const int keys = variant.short_keys;
  return {.block_m = keys, .block_n = keys > 32 ? 64 : 32, .strips = keys > 128 ? 2 : 1};
}

Schedule wide_schedule(const Variant& variant) {
  return {.block_m = 128,
          .block_n = 128,
          .stages = 3,
          .strips = 2,
          .span = 4,
          .paired = can_pair(variant) ? 1 : 0};
}

Schedule float_schedule(const Variant& variant, std::int64_t widest) {
  const bool has_room = widest <= (variant.pass == Pass::dkv ? 32 : 80);
  return {.block_m = 128, .block_n = 32, .strips = has_room ? 2 : 1};
}

Schedule half_schedule(const Variant& variant, std::int64_t widest) {
  if (widest > 128) {
    return {
        .block_m = 128, .block_n = needs_score_gradient(variant.pass) ? 32 : 64, .late_loads = 1};
  }
  if (variant.pass == Pass::dkv) {
    if (!can_pair(variant)) return widest > 64 ? kFewRows : kTwoStrips;
    return {.block_m = 64,
            .block_n = 64,
            .tile_in_registers = widest <= 64 ? 1 : 0,
            .strips = 2,
            .paired = 1};
  }
  if (widest > 64) {
    Schedule schedule = kTwoStrips;
    schedule.late_loads = variant.pass == Pass::dq ? 1 : 0;
    return schedule;
  }
  if (variant.pass == Pass::forward) return {.block_m = 128, .block_n = 96, .strips = 2};
  return {.block_m = 128, .block_n = 32, .tile_in_registers = 1, .strips = 2};
}

Schedule preferred_schedule(const Variant& variant, int bucket) {
  if (variant.pass == Pass::dqkv) return fused_schedule(variant);
  if (!uses_tensor_cores(variant))
    return {.block_m = 64, .block_n = 32, .span = variant.is_wide() ? 4 : 1};
  if (variant.pass == Pass::dtensor) {
    return variant.is_wide() || variant.dtype == DType::f32
               ? Schedule{.block_m = 64, .block_n = 32}
               : Schedule{.block_m = 64, .block_n = 64, .stages = 3};
  }
  if (variant.pass == Pass::dbias || variant.pass == Pass::dkeybias) return kFewRows;
  if (variant.is_wide()) return wide_schedule(variant);
  if (bucket == 0) return kFewRows;
  const std::int64_t widest = std::max(variant.head_size, variant.value_size);
  return variant.dtype == DType::f32 ? float_schedule(variant, widest)
                                     : half_schedule(variant, widest);
}

}  // namespace

Schedule default_schedule(const Variant& variant, int bucket) {
  if (variant.pass == Pass::forward && variant.short_keys > 0 && uses_tensor_cores(variant)) {
    const Schedule single =
        fitted(variant, {.block_m = 64, .block_n = variant.short_keys, .stages = 1});
    if (single.block_n == variant.short_keys) return single;
  }
  return on_block_bounds(variant, fitted(variant, preferred_schedule(variant, bucket)));
}

}  // namespace attnjit::generator::portable
