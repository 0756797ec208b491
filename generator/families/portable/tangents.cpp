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

Schedule tangent_schedule(const Variant& variant) {
  if (has_bias_tiles(variant.pass)) return {.block_m = 64, .block_n = 32, .stages = 1};
  return {.block_m = 64, .block_n = 32};
}

}  // namespace attnjit::generator::portable
