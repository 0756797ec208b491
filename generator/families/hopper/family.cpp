#include "generator/families/hopper/family.hpp"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "generator/emit/config.hpp"
#include "generator/emit/function_source.hpp"
#include "generator/emit/source_text.hpp"
#include "generator/emit/wgmma.hpp"
#include "generator/families/hopper/tangents.hpp"
#include "generator/families/hopper/wide.hpp"
#include "generator/spec/eight_bit.hpp"
#include "generator/spec/ordered.hpp"
#include "templates/hopper/layout.h"

namespace attnjit::generator::hopper {
namespace {

std::string wrappers_of(const Variant& variant, const Schedule& schedule) {
  if (shares_tile(schedule)) return wgmma_wrappers(variant.dtype, wide_products(variant, schedule));
  const bool holds_tile = schedule.tile_in_registers != 0;
  if (!variant.has_eight_bit_products()) {
    Products products = usual_products(variant, schedule.block_n, holds_tile);
    if (reads_tangents(variant.pass)) products.emplace(schedule.block_n, LeftOperand::descriptor);
    if (variant.pass == Pass::dqkv) products.emplace(variant.head_size, LeftOperand::descriptor);
    if (variant.pass == Pass::dkvq)
      products.emplace(kernel::piece_columns(variant.head_size), LeftOperand::descriptor);
    return wgmma_wrappers(variant.dtype, products);
  }
  Products slices;
  for (auto left = static_cast<int>(variant.value_size); left > 0;) {
    const int columns = kernel::hopper::slice_columns(left, schedule.chained != 0);
    slices.emplace(columns, LeftOperand::registers);
    left -= columns;
  }
  return wgmma_wrappers(DType::e4m3, slices) +
         byte_scores_wrapper(variant.has_int8_scores() ? DType::i8 : DType::e4m3, schedule.block_n,
                             holds_tile ? LeftOperand::registers : LeftOperand::descriptor);
}

void check_variant(const Variant& variant, Reasons& reasons) {
  reasons.add_if(variant.architecture != kHopper, "needs {} (H100, H200), found {}", kHopper,
                 variant.architecture);
  reasons.add_if(!is_half(variant.dtype), "needs q, k and v in f16 or bf16, found {}",
                 name_of(variant.dtype));
  const bool may_be_wide = variant.pass == Pass::forward || variant.pass == Pass::dv ||
                           (variant.pass != Pass::dkv && can_share_tile(variant));
  const int largest = may_be_wide ? 512 : 256;
  for (const auto& [kind, size] :
       {std::pair("head", variant.head_size), {"value", variant.value_size}}) {
    reasons.add_if(size < 8 || size > largest || size % 8 != 0,
                   "needs a {} size that is a multiple of 8 up to {}, found {}", kind, largest,
                   size);
  }
  if (variant.has(Feature::e4m3_inputs)) check_eight_bit_products(variant, reasons);
  if (variant.pass == Pass::dkvq) check_ordered(variant, reasons);
  if (reads_tangents(variant.pass)) check_tangent_sizes(variant, reasons);
  if (variant.pass != Pass::dqkv) return;
  reasons.add_if(variant.short_keys == 0, "fuses the backward only for short keys");
  reasons.add_if(variant.has_bias(), "fuses the backward only without a bias");
  if (!reasons.any()) check_schedule(variant, default_schedule(variant, 0), reasons);
}

Kernel kernel_of(const Variant& variant, const Schedule& schedule) {
  const Resources resources = resources_of(variant, schedule);
  const bool is_wide = shares_tile(schedule);
  Kernel kernel{.variant = variant,
                .schedule = schedule,
                .entry_point = entry_point_of(variant),
                .threads = resources.threads,
                .shared_bytes = resources.shared_bytes,
                .value_slice = is_wide ? variant.value_size : value_slice(variant),
                .may_split = variant.may_split(),
                .waits_by_itself = true};
  Variant launched = variant;
  launched.value_size = kernel.value_slice;
  Config config(launched, schedule, variant.has(Feature::staged_bias) && !is_wide,
                kernel.may_split);
  if (is_wide) define_wide_sizes(config, variant, schedule);
  define_pipeline(config, schedule, resources);
  config.define("kBiasStages", schedule.bias_stages);
  config.define("kMayShareHeads", is_gradient(variant.pass) && !reads_tangents(variant.pass) &&
                                      variant.has_residue() && can_order(variant));
  config.define("kPingPong", schedule.ping_pong);
  if (variant.pass == Pass::dqkv) {
    config.define("kShortKeys", variant.short_keys);
    config.define("kStrips", fused_strips(variant));
  }

  const PassRow& pass = row_of(variant.pass);
  const std::string loop = variant.has_eight_bit_products()
                               ? "eight_bit_forward"
                               : fmt::format("{}{}", is_wide ? "wide_" : "", pass.main_loop);
  SourceText source;
  source.include("core/base.cuh");
  source.write("generated/wgmma.cuh", wrappers_of(launched, schedule));
  source.include(fmt::format("hopper/{}.cuh", loop));
  add_functions(source, config, variant);
  config.instantiate(source, kernel, fmt::format("hopper::{}", loop), pass.arguments);
  kernel.source = source.text();
  return kernel;
}

// Half of a tile would be empty, and its pipeline takes longer to start than a small block does.
bool is_too_short(const Variant& variant) {
  return (variant.pass == Pass::forward || variant.pass == Pass::dqkv) &&
         variant.has(Feature::few_rows) && variant.short_keys > 0 &&
         variant.short_keys <= kGroupRows;
}

bool has_resident_tile(Pass pass) {
  return has_schedule(pass) && pass != Pass::dbias && pass != Pass::dqkv && pass != Pass::dkvq;
}

bool may_take_turns(Pass pass) { return is_one_gradient(pass) && pass != Pass::dkvq; }  // that must

bool may_chain(Pass pass) { return sums_one_side(pass) && pass != Pass::dkvq; }

using Field = ScheduleField;

constexpr std::array kFields{
    Field{"block_m", &Schedule::block_m, has_schedule, 64, 256, 64},
    kBlockN,
    kStages,
    Field{"tile_stages", &Schedule::tile_stages, has_schedule, 1, 4},
    Field{"bias_stages", &Schedule::bias_stages, has_no_tangents, 1, 8, 1,
          [](const Variant& variant) { return variant.has(Feature::staged_bias); }},
    Field{"tile_in_registers", &Schedule::tile_in_registers, has_resident_tile, 0, 1},
    Field{"ping_pong", &Schedule::ping_pong, has_softmax, 0, 1},
    Field{"ping_pong", &Schedule::ping_pong, may_take_turns, 0, 2},
    Field{"ping_pong", &Schedule::ping_pong, reads_tangents, 0, 1},
    Field{"chained", &Schedule::chained, reads_tangents, 0, 1},
    Field{"chained", &Schedule::chained, may_chain, 0, 1, 1,
          [](const Variant& variant) {
            return variant.pass != Pass::forward || variant.has_eight_bit_products() ||
                   can_share_tile(variant);
          }},
    kConditionalRescale,
    kPolynomialExp2,
};

}  // namespace

constinit const Family kFamily{
    .name = "hopper",
    .passes = {Pass::forward, Pass::dq, Pass::dkv, Pass::dk, Pass::dv, Pass::dqkv, Pass::dkvq,
               Pass::dbias, Pass::dkeybias, Pass::jvp, Pass::d2q, Pass::d2kv},
    .supports =
        kScoreChanges | kEightBits |
        Features{Feature::band, Feature::ragged, Feature::paged, Feature::block_lists,
                 Feature::mask_function, Feature::sinks, Feature::dropout, Feature::f32_out},
    .fields = kFields,
    .check_variant = check_variant,
    .default_schedule = default_schedule,
    .check_schedule = check_schedule,
    .kernel_of = kernel_of,
    .add_helpers = add_tile_lists,
    .yields = is_too_short,
    .joins_wide_sums = gains_by_sharing};

}  // namespace attnjit::generator::hopper
