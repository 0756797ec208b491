#include "generator/families/portable/tangents.hpp"

#include "generator/families/portable/family.hpp"
#include "templates/portable/tangent_layout.h"

namespace attnjit::generator::portable {

void check_tangent_sizes(const Variant& variant, Reasons& reasons) {
  reasons.add_if(variant.is_wide(),
                 "has a {} only for sizes up to 256 that add up to at most {} in {}",
                 stage_of(variant.pass), 1024 / bytes_of(variant.dtype), name_of(variant.dtype));
  // The smallest tiles may be too large for an old GPU.
  if (!reasons.any()) check_schedule(variant, default_schedule(variant, 0), reasons);
}

int tangent_shared_bytes(const Variant& variant, const Schedule& schedule, bool epilogue_buffers) {
  return kernel::portable::tangent_layout_of(tangent_sizes(variant, schedule, epilogue_buffers))
      .bytes;
}

// These go by what ptxas fits into the registers, and have not been timed.
Schedule tangent_schedule(const Variant& variant) {
  const std::int64_t row_bytes = (variant.head_size + variant.value_size) * bytes_of(variant.dtype);
  const int block_n = row_bytes > 512 ? 16 : 32;
  if (has_bias_tiles(variant.pass)) return {.block_m = 64, .block_n = block_n, .stages = 1};
  // A block with such rows has its multiprocessor to itself, and so needs the warps of two.
  return {.block_m = row_bytes > 256 ? 128 : 64, .block_n = block_n};
}

}  // namespace attnjit::generator::portable
