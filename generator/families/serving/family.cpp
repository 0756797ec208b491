#include "generator/families/serving/family.hpp"

#include <array>

#include "generator/emit/source_text.hpp"
#include "generator/emit/wgmma.hpp"
#include "generator/families/serving/resources.hpp"
#include "generator/spec/occupancy.hpp"
#include "templates/serving/layout.h"

namespace attnjit::generator::serving {
namespace {

using hopper::kGroupRows;

bool fits(const Variant& variant, const Schedule& schedule) {
  const hopper::Resources resources = resources_of(variant, schedule);
  return resources.shared_bytes <= most_shared_bytes(kHopper) &&
         least_registers(variant, schedule) <= resources.consumer_registers;
}

// It goes by no length, so that one kernel serves every step.
Schedule default_schedule(const Variant& variant, int /*bucket*/) {
  const bool wide = is_wide(variant);
  Schedule s{.block_m = wide ? kGroupRows : 2 * kGroupRows,
             .block_n = wide ? 64 : 128,
             .tile_in_registers = wide || variant.has_quantised_keys() ? 0 : 1};
  while (!fits(variant, s) &&
         (lower(s.tile_in_registers, 0) || lower(s.block_n, kFewestBlockKeys, kFewestBlockKeys))) {
  }
  for (Schedule deeper = s; ++deeper.stages <= 4 && fits(variant, deeper);) s = deeper;
  return s;
}

void check_schedule(const Variant& variant, const Schedule& s, Reasons& reasons) {
  const int rows = is_wide(variant) ? kGroupRows : 2 * kGroupRows;
  reasons.add_if(s.block_m != rows, "needs a block_m of {}", rows);
  reasons.add_if(is_wide(variant) && s.tile_in_registers != 0,
                 "has no room for a wide tile in registers");
  reasons.add_if(variant.has_quantised_keys() && s.block_n % 32 != 0,
                 "needs a block_n that is a multiple of 32 for quantised keys");
  hopper::check_resources(resources_of(variant, s), least_registers(variant, s), reasons);
}

void check_variant(const Variant& variant, Reasons& reasons) {
  reasons.add_if(variant.architecture != kHopper, "needs {} (H100, H200), found {}", kHopper,
                 variant.architecture);
  reasons.add_if(!variant.has(Feature::serving), "is for the steps of inference engines");
  reasons.add_if(!is_half(variant.dtype), "needs q in f16 or bf16, found {}",
                 name_of(variant.dtype));
  const std::int64_t head = variant.head_size;
  const std::int64_t value = variant.value_size;
  reasons.add_if(std::min(head, value) < (is_wide(variant) ? 64 : 16) || head % 16 != 0 ||
                     value % 16 != 0 || head > 1024 || value > 512 ||
                     (is_wide(variant) && value % 128 != 0),
                 "needs head and value sizes that are multiples of 16, and beside a size above 256 "
                 "a value size of 128, 256, 384 or 512");
  if (!reasons.any()) check_schedule(variant, default_schedule(variant, 0), reasons);
}

Products products_of(const Variant& variant, const Schedule& schedule) {
  if (!is_wide(variant))
    return usual_products(variant, schedule.block_n, schedule.tile_in_registers != 0);
  const int others = kernel::serving::follower_columns(static_cast<int>(variant.value_size));
  const int leading = static_cast<int>(variant.value_size) - others;
  return {{schedule.block_n, LeftOperand::registers},
          {schedule.block_n, LeftOperand::descriptor},
          {leading, LeftOperand::registers},
          {others / kernel::serving::accumulators_for(others), LeftOperand::descriptor}};
}

Kernel kernel_of(const Variant& variant, const Schedule& asked) {
  Schedule schedule = asked;
  // It decides for all of a strip's rows together.
  if (variant.has(Feature::invariant)) schedule.conditional_rescale = 0;
  const hopper::Resources resources = resources_of(variant, schedule);
  Kernel kernel{.variant = variant,
                .schedule = schedule,
                .entry_point = entry_point_of(variant),
                .threads = resources.threads,
                .shared_bytes = resources.shared_bytes,
                .waits_by_itself = true};
  Config config(variant, schedule, false);
  hopper::define_pipeline(config, schedule, resources);
  config.define("kPingPong", schedule.ping_pong != 0);
  config.define("kHeldColumns", held_columns(variant, schedule));
  config.define("kProducerWarps", producer_warps(variant, schedule));
  config.define("kBytes",
                fmt::format("attnjit::kernel::Bytes::{}",
                            variant.has_quantised_keys() ? name_of(variant.key_dtype()) : "none"));

  SourceText source;
  source.include("core/base.cuh");
  source.write("generated/wgmma.cuh",
               wgmma_wrappers(variant.dtype, products_of(variant, schedule)));
  source.include("serving/forward.cuh");
  config.instantiate(source, kernel, "serving::forward", "ServingArguments");
  kernel.source = source.text();
  return kernel;
}

void add_helpers(const Variant& /*of_call*/, bool /*backward*/, Passes& passes) {
  passes.add(Pass::plan_serving);
  passes.add(Pass::merge_splits);
}

bool is_narrow(const Variant& variant) { return !is_wide(variant); }

using Field = ScheduleField;

constexpr std::array kFields{
    Field{"block_m", &Schedule::block_m, has_softmax, kFewestTileRows, 2 * kGroupRows, kGroupRows,
          [](const Variant&) { return false; }},
    Field{"block_n", &Schedule::block_n, has_softmax, kFewestBlockKeys, 128, 16},
    Field{"stages", &Schedule::stages, has_softmax, 2, 8},
    Field{"tile_in_registers", &Schedule::tile_in_registers, has_softmax, 0, 1, 1, is_narrow},
    Field{"ping_pong", &Schedule::ping_pong, has_softmax, 0, 1},
    kConditionalRescale,
    kPolynomialExp2,
};

}  // namespace

constinit const Family kFamily{
    .name = "serving",
    .passes = {Pass::forward},
    .supports = kQuantised | Features{Feature::band, Feature::ragged, Feature::paged,
                                      Feature::softcap, Feature::alibi, Feature::sinks,
                                      Feature::uneven_heads, Feature::f32_out, Feature::key_indices,
                                      Feature::values_in_keys, Feature::invariant},
    .shape_class = {Feature::serving},
    .fields = kFields,
    .check_variant = check_variant,
    .default_schedule = default_schedule,
    .check_schedule = check_schedule,
    .kernel_of = kernel_of,
    .add_helpers = add_helpers};

}  // namespace attnjit::generator::serving
