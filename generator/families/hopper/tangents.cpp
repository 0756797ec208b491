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

// These are the largest that do not spill. A narrow product with both factors in shared memory is
// limited by reading them, so registers go to the tile first.
Schedule tangent_schedule(const Variant& variant) {
  const bool is_narrow = variant.head_size + variant.value_size <= 128;
  Schedule schedule{.block_n = 64, .stages = 4, .tile_stages = 2};
  if (variant.pass == Pass::jvp) {
    schedule.tile_in_registers = 1;
    schedule.chained = is_narrow ? 1 : 0;
  }
  if (variant.pass == Pass::d2kv) schedule.block_n = is_narrow ? 48 : 32;
  if (!is_narrow) schedule.tile_stages = 1;
  return schedule;
}

}  // namespace attnjit::generator::hopper
