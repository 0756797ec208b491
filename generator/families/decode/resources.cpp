#include "generator/families/decode/resources.hpp"

#include <algorithm>

#include "templates/decode/layout.h"

namespace attnjit::generator::decode {

int stage_bytes(const Variant& variant, const Schedule& schedule) {
  const kernel::decode::Sizes sizes{.element_bytes = bytes_of(variant.dtype),
                                    .head_size = static_cast<int>(variant.head_size),
                                    .value_size = static_cast<int>(variant.value_size),
                                    .block_m = schedule.block_m,
                                    .block_n = schedule.block_n,
                                    .is_quantised = variant.has_quantised_keys()};
  return stage_layout(sizes).bytes;
}

// The registers hold the queries, the output, a block's scores, and two split schedulers.
BlockNeeds needs_of(const Variant& variant, const Schedule& schedule) {
  constexpr int kOtherRegisters = 56;
  const std::int64_t held =
      variant.head_size * bytes_of(variant.dtype) / 8 + variant.value_size / 2;
  return {schedule.block_m / kStripRows, schedule.stages * stage_bytes(variant, schedule),
          std::min(static_cast<int>(held) + schedule.block_n + kOtherRegisters, kMostRegisters)};
}

}  // namespace attnjit::generator::decode
