#include "generator/families/decode/resources.hpp"

#include <algorithm>
#include <bit>

namespace attnjit::generator::decode {
namespace {

using kernel::decode::Sizes;

// Of eight warps at most. Four to a strip pay for their partial scores with few registers.
int team_of(const Variant& variant, const Schedule& schedule) {
  if (!variant.is_wide()) return 1;
  const int wanted = std::max(variant.head_size, variant.value_size) > kWidestForFourWarps ? 8 : 4;
  return std::clamp(8 * kStripRows / schedule.block_m, 2, wanted);
}

// The queries, the output, a block's scores, and two split schedulers.
int registers_of(const Sizes& sizes) {
  constexpr int kOtherRegisters = 56;
  const int held = (sizes.head_size * sizes.element_bytes / 8 + sizes.value_size / 2) / sizes.team;
  return held + sizes.block_n + kOtherRegisters;
}

}  // namespace

bool is_row_parallel(const Variant& variant) {
  // With key indices, no other query shares a tile, so none can change how keys are divided.
  return variant.is_wide() ||
         (variant.has(Feature::invariant) && !variant.has(Feature::key_indices));
}

Sizes sizes_of(const Variant& variant, const Schedule& schedule) {
  return {.element_bytes = bytes_of(variant.dtype),
          .head_size = static_cast<int>(variant.head_size),
          .value_size = static_cast<int>(variant.value_size),
          .block_m = schedule.block_m,
          .block_n = schedule.block_n,
          .team = team_of(variant, schedule),
          .is_row_parallel = is_row_parallel(variant),
          .is_quantised = variant.has_quantised_keys(),
          .has_values_in_keys = variant.is_wide() && variant.has(Feature::values_in_keys),
          .has_token_scales = variant.has(Feature::token_scales),
          .has_key_indices = variant.has(Feature::key_indices)};
}

bool may_have_long_loop(const Variant& variant) {
  return !is_row_parallel(variant) && !variant.has(Feature::key_indices);
}

LongLoop long_loop(const Variant& variant, const Schedule& schedule) {
  constexpr int kMostStages = 4;
  if (!may_have_long_loop(variant)) return {};
  Sizes sizes = sizes_of(variant, schedule);
  const int bytes = layout_of(sizes).bytes(schedule.stages);
  sizes.is_row_parallel = true;
  sizes.block_n = static_cast<int>(std::bit_floor(
      static_cast<unsigned>(std::min(schedule.long_block_n, sizes.warps() * kWarpSize))));
  for (; sizes.block_n >= 16; sizes.block_n /= 2) {
    const kernel::decode::Layout layout = layout_of(sizes);
    const int stages = (bytes - layout.scratch_bytes) / layout.stage_bytes;
    const int wanted = schedule.stages == 1 ? 1 : kMostStages;
    if (stages >= std::min(schedule.stages, 2)) return {sizes.block_n, std::min(stages, wanted)};
  }
  return {};
}

BlockNeeds needs_of(const Variant& variant, const Schedule& schedule) {
  Sizes sizes = sizes_of(variant, schedule);
  const int bytes = layout_of(sizes).bytes(schedule.stages);
  sizes.block_n = std::max(sizes.block_n, long_loop(variant, schedule).block_n);
  return {sizes.warps(), bytes, std::min(registers_of(sizes), kMostRegisters)};
}

}  // namespace attnjit::generator::decode
