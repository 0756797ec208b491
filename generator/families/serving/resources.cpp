#include "generator/families/serving/resources.hpp"

#include <algorithm>

#include "templates/serving/layout.h"

namespace attnjit::generator::serving {
namespace {

using kernel::sm90::kBoxColumns;
using kernel::sm90::kGroupWarps;

// Of a producer's thread and a consumer's.
std::pair<int, int> register_shares(const Variant& variant, const Schedule& schedule) {
  if (producer_warps(variant, schedule) > kGroupWarps) return {48, 208};
  return is_wide(variant) && !variant.has_quantised_keys() ? std::pair(40, 240)
                                                           : std::pair(56, 224);
}

// An accumulator takes one for two columns, and an operand one for four.
int registers_beside_queries(const Variant& variant, const Schedule& schedule) {
  constexpr int kOtherRegisters = 24;
  const auto values = static_cast<int>(variant.value_size);
  const int columns =
      is_wide(variant) ? values - kernel::serving::follower_columns(values) : values;
  return (columns + schedule.block_n) / 2 + schedule.block_n / 4 + kOtherRegisters;
}

}  // namespace

bool is_wide(const Variant& variant) {
  return kernel::serving::is_wide(variant.head_size, variant.value_size);
}

int producer_warps(const Variant& variant, const Schedule& schedule) {
  const bool has_room = !is_wide(variant) && variant.value_size <= 192 &&
                        schedule.tile_in_registers == 0 && schedule.block_n % 64 == 0;
  return variant.has_quantised_keys() && has_room ? 2 * kGroupWarps : kGroupWarps;
}

int held_columns(const Variant& variant, const Schedule& schedule) {
  if (!is_wide(variant)) return 0;
  constexpr int kSpare = 8;  // without which ptxas spills, and serialises the products
  const int room = 4 * (register_shares(variant, schedule).second - kSpare -
                        registers_beside_queries(variant, schedule));
  return std::min(room, static_cast<int>(variant.head_size)) / kBoxColumns * kBoxColumns;
}

hopper::Resources resources_of(const Variant& variant, const Schedule& schedule) {
  const kernel::serving::Sizes sizes{.head_size = static_cast<int>(variant.head_size),
                                     .value_size = static_cast<int>(variant.value_size),
                                     .held_columns = held_columns(variant, schedule),
                                     .block_m = schedule.block_m,
                                     .block_n = schedule.block_n,
                                     .stages = schedule.stages,
                                     .producer_warps = producer_warps(variant, schedule),
                                     .values_in_keys = variant.has(Feature::values_in_keys),
                                     .follower_lags = is_wide(variant) && schedule.ping_pong != 0,
                                     .is_quantised = variant.has_quantised_keys()};
  const auto [producer, consumer] = register_shares(variant, schedule);
  return {(sizes.producer_warps + 2 * kGroupWarps) * kernel::kWarpSize, producer, consumer,
          layout_of(sizes).bytes, false};
}

int least_registers(const Variant& variant, const Schedule& schedule) {
  const int held = schedule.tile_in_registers != 0 ? static_cast<int>(variant.head_size) : 0;
  return registers_beside_queries(variant, schedule) + held / 4;
}

}  // namespace attnjit::generator::serving
