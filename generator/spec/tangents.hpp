// What the passes that read tangents need in any family.
#pragma once

#include "generator/spec/schedule.hpp"
#include "templates/abi/tangent_arguments.h"

namespace attnjit::generator {

inline kernel::TangentSizes tangent_sizes(const Variant& variant, const Schedule& s,
                                          bool epilogue_buffers) {
  return {.element_bytes = bytes_of(variant.dtype),
          .head_size = static_cast<int>(variant.head_size),
          .value_size = static_cast<int>(variant.value_size),
          .block_m = s.block_m,
          .block_n = s.block_n,
          .stages = s.stages,
          .tile_stages = s.tile_stages,
          .key_rows = has_key_rows(variant.pass),
          .score_gradient = needs_score_gradient(variant.pass),
          .epilogue_buffers = epilogue_buffers};
}

// Those that hold matrices. The factors take the products' registers, unless those are chained.
inline int tangent_registers(const Variant& variant, const Schedule& s) {
  const Pass pass = variant.pass;
  const std::int64_t sums = (writes_dq_or_dk(pass) ? round_up(variant.head_size, 8) : 0) +
                            (sums_values(pass) ? round_up(variant.value_size, 8) : 0) +
                            (has_bias_tiles(pass) ? s.block_n : 0);
  const int products = needs_score_gradient(pass) ? 4 : 2;
  const int factors = pass == Pass::d2kv ? 3 : 2;
  const std::int64_t held = s.tile_in_registers * 2 * round_up(variant.head_size, 16);
  return static_cast<int>((sums + products * s.block_n) / 2 +
                          (s.chained * factors * s.block_n + held) / 4);
}

// Whether one warp has the registers for the tangents of both dK and dV.
inline bool joins_tangents(const Variant& variant) {
  return (variant.head_size + variant.value_size) * bytes_of(variant.dtype) <= 512;
}

}  // namespace attnjit::generator
