#include "generator/families/hopper/tangents.hpp"

#include "generator/families/hopper/family.hpp"
#include "templates/hopper/tangent_layout.h"

namespace attnjit::generator::hopper {

void check_tangent_sizes(const Variant& variant, Reasons& reasons) {
  reasons.add_if(!joins_tangents(variant), "has a {} only for sizes that add up to at most 256",
                 stage_of(variant.pass));
  if (!reasons.any()) check_schedule(variant, default_schedule(variant, 0), reasons);
}

int tangent_shared_bytes(const Variant& variant, const Schedule& schedule, bool epilogue_buffers) {
  return kernel::hopper::tangent_layout_of(tangent_sizes(variant, schedule, epilogue_buffers))
      .bytes;
}

// Plain calls have the fastest on an H200. The others go by what ptxas fits into the registers.
Schedule tangent_schedule(const Variant& variant) {
  const bool is_narrow = variant.head_size + variant.value_size <= 128;
  const bool is_plain = !variant.has_bias() && !variant.bends_scores();
  Schedule s{.block_n = 64, .stages = 4};
  if (variant.pass == Pass::jvp) {
    s.tile_in_registers = is_narrow || is_plain ? 1 : 0;
    s.chained = is_narrow || is_plain ? 1 : 0;
    if (is_plain && !is_narrow) s.block_n = 48;
    const bool needs_registers =
        variant.features.has_any({Feature::boolean_mask, Feature::key_mask, Feature::ragged});
    if (is_plain && is_narrow && !needs_registers) s.block_n = 96;
  } else if (variant.pass == Pass::d2q) {
    s.chained = is_narrow && is_plain ? 1 : 0;
    if (!is_narrow && !is_plain) s.block_n = 48;
  } else {
    s.block_n = !is_narrow ? 32 : is_plain ? 64 : 48;
  }
  return s;
}

}  // namespace attnjit::generator::hopper
