#include "generator/families/serving/resources.hpp"

#include "templates/serving/layout.h"

namespace attnjit::generator::serving {

bool is_wide(const Variant& variant) {
  return kernel::serving::is_wide(variant.head_size, variant.value_size);
}

int own_columns(const Variant& variant) {
  return static_cast<int>(variant.value_size) / (is_wide(variant) ? 2 : 1);
}

hopper::Resources resources_of(const Variant& variant, const Schedule& schedule) {
  const kernel::serving::Sizes sizes{.head_size = static_cast<int>(variant.head_size),
                                     .value_size = static_cast<int>(variant.value_size),
                                     .block_m = schedule.block_m,
                                     .block_n = schedule.block_n,
                                     .stages = schedule.stages,
                                     .values_in_keys = variant.has(Feature::values_in_keys),
                                     .is_quantised = variant.has_quantised_keys()};
  const int groups = is_wide(variant) ? 2 : std::max(schedule.block_m / hopper::kGroupRows, 2);
  const auto [producer, consumer] =
      groups == 2 ? std::pair(56, 224) : hopper::register_shares(groups, true);
  return {(1 + groups) * kernel::sm90::kGroupThreads, producer, consumer, layout_of(sizes).bytes,
          false};
}

// An accumulator takes one for two columns, and an operand one for four.
int least_registers(const Variant& variant, const Schedule& schedule) {
  constexpr int kOtherRegisters = 24;
  const int held = schedule.tile_in_registers != 0 ? static_cast<int>(variant.head_size) : 0;
  return (own_columns(variant) + schedule.block_n) / 2 + (schedule.block_n + held) / 4 +
         kOtherRegisters;
}

}  // namespace attnjit::generator::serving
