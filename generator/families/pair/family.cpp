#include "generator/families/pair/family.hpp"

#include <algorithm>
#include <array>

#include "generator/emit/config.hpp"
#include "generator/emit/source_text.hpp"
#include "generator/emit/wgmma.hpp"
#include "generator/spec/buckets.hpp"
#include "templates/abi/arguments.h"

namespace attnjit::generator::pair {
namespace {

using kernel::pair::kFusedKeys;

// Calls that differ only in these get the same kernel.
Variant normalised(Variant variant) {
  if (variant.has(Feature::direct_bias)) variant.set_bias(Feature::staged_bias);
  variant.set_layout(Layout::even_heads);
  variant.short_keys =
      is_fused(variant.pass) ? static_cast<int>(round_up(variant.short_keys, kFusedKeys)) : 0;
  return variant;
}

// Without a key mask, the shortest calls are mostly windows of 49 or 64 tokens, as in Swin. Those
// would leave half of a larger tile's warpgroups idle.
bool has_small_tiles(const Variant& variant, int bucket) {
  if (bucket > 0 || std::max(variant.head_size, variant.value_size) > 32) return false;
  if (variant.pass != Pass::forward)
    return variant.pass != Pass::dq && !variant.has(Feature::key_mask);
  return variant.short_keys > 0 && variant.short_keys <= hopper::kGroupRows;
}

// Beyond size 32, two entries share a read of the bias. The online softmax is faster with a warp
// for each, as far as registers allow that.
Schedule for_wider_forward(const Variant& variant, Schedule s) {
  if (!has_short_cut(variant) && std::max(variant.head_size, variant.value_size) > 48) return s;
  s.entries = 2;
  s.warp_entries = has_short_cut(variant) ? 2 : 1;
  s.chained = has_short_cut(variant) ? 1 : 0;
  s.tile_stages = 1;
  return s;
}

// The fastest on an H100. More warpgroups beat fewer instructions, as long as registers last.
Schedule preferred_schedule(const Variant& variant, int bucket) {
  const std::int64_t widest = std::max(variant.head_size, variant.value_size);
  const bool is_short = bucket == 0;
  const bool is_small = has_small_tiles(variant, bucket);
  Schedule s{.block_m = is_small ? 64 : 128,
             .block_n = 64,
             .stages = 4,
             .tile_stages = 2,
             .tile_in_registers = 1,
             .chained = 1};
  const bool has_f32_bias = variant.bias_dtype() == DType::f32;
  if (sums_bias(variant.pass)) {
    s.block_n = is_small || widest <= 16 ? 64 : 128;  // the narrowest heads spill with 128
    s.tile_stages = is_small ? 4 : 2;
    s.chained = 0;
    s.tile_in_registers = widest <= 32 ? 1 : 0;
    return s;
  }
  if (variant.pass == Pass::forward && widest > 32) return for_wider_forward(variant, s);
  const int sets = is_small ? 2 : 1;  // of warpgroups, where a tile of 128 rows has one
  const bool has_four_groups =
      variant.pass == Pass::forward || (widest <= 16 && has_short_cut(variant) && !has_f32_bias);
  if (!has_four_groups) {
    s.warp_entries = widest <= 32 ? 2 : 1;
    s.entries = sets * s.warp_entries;
    if (has_f32_bias && !is_short && widest <= 32) s.tile_stages = 1;
    if (variant.pass == Pass::dkv && widest > 32 && has_short_cut(variant)) s.step_n = 64;
    return s;
  }
  if (!is_short) s.block_m = 256;
  s.entries = is_short ? 2 * sets : 1;
  s.tile_stages = is_short ? 2 : 1;
  if (variant.pass != Pass::forward) return s;
  s.chained = widest <= 16 ? 1 : 0;
  if (!is_short && variant.has_bias()) {
    s.entries = s.warp_entries = 2;
    if (has_short_cut(variant)) s.chained = 0;
    if (!has_f32_bias || !has_short_cut(variant) || widest <= 16) return s;
    s.block_n = 32;                   // which leaves room for more stages
    if (longest_in(bucket) == 512) {  // 384 rows would leave half of the second tile empty
      s.block_m = 128;
      s.entries = 4;
    }
  } else if (has_short_cut(variant) && !has_f32_bias) {
    s.step_n = 64;
  }
  return s;
}

Schedule fused_schedule(const Variant& variant) {
  return fitted(variant, {.block_m = kFusedKeys,
                          .block_n = kernel::pair::kFusedQueries,
                          .stages = 4,
                          .tile_stages = 2,
                          .step_n = kernel::pair::kFusedStep});
}

void check_fusion(const Variant& variant, Reasons& reasons) {
  reasons.add_if(variant.short_keys == 0, "fuses the backward only for short keys");
  reasons.add_if(variant.dtype != DType::bf16, "fuses the backward only in bf16");
  reasons.add_if(std::max(variant.head_size, variant.value_size) > 32,
                 "fuses the backward only up to head and value size 32");
  if (!reasons.any()) check_schedule(variant, fused_schedule(variant), reasons);
}

void check_variant(const Variant& variant, Reasons& reasons) {
  reasons.add_if(variant.architecture != kHopper, "needs {} (H100, H200), found {}", kHopper,
                 variant.architecture);
  reasons.add_if(!variant.has(Feature::pair_form),
                 "needs a bias that batch entries or groups share, or else a masked_score, with "
                 "two entries or more, 32 queries or more, and a key head for each head");
  reasons.add_if(!is_half(variant.dtype), "needs q, k and v in f16 or bf16, found {}",
                 name_of(variant.dtype));
  // The Hopper family reads a key mask element by element, and is otherwise at home from 56 on.
  const int largest = variant.has(Feature::key_mask) ? 64 : 48;
  for (const auto& [kind, size] :
       {std::pair("head", variant.head_size), {"value", variant.value_size}}) {
    reasons.add_if(size < 8 || size > largest || size % 8 != 0,
                   "needs a {} size that is a multiple of 8 up to 48, or 64 with a key mask, "
                   "found {}",
                   kind, size);
  }
  reasons.add_if(sums_bias(variant.pass) && !variant.has_bias(), "needs a bias for {}",
                 name_of(variant.pass));
  if (is_fused(variant.pass)) check_fusion(variant, reasons);
}

Schedule default_schedule(const Variant& variant, int bucket) {
  if (is_fused(variant.pass)) return fused_schedule(variant);
  Schedule schedule = preferred_schedule(variant, bucket);
  schedule.short_cut = has_short_cut(variant) ? 1 : 0;
  return fitted(variant, schedule);
}

Kernel kernel_of(const Variant& given, const Schedule& schedule) {
  const Variant variant = normalised(given);
  const hopper::Resources resources = resources_of(variant, schedule);
  Kernel kernel{.variant = variant,
                .schedule = schedule,
                .entry_point = entry_point_of(variant),
                .threads = resources.threads,
                .shared_bytes = resources.shared_bytes,
                .waits_by_itself = true};
  if (is_fused(variant.pass)) kernel.cluster_blocks = variant.short_keys / kFusedKeys;
  Variant any_heads = variant;
  any_heads.set_layout(Layout::uneven_heads);
  Config config(any_heads, schedule, false);
  hopper::define_pipeline(config, schedule, resources);
  config.define("kSlices", slices_of(variant.pass, schedule));
  config.define("kWarpSlices", schedule.warp_entries);
  config.define("kStepN", schedule.step_n);
  config.define("kShortCut", schedule.short_cut != 0);
  config.define("kSumsBias", sums_bias(variant.pass));

  Products products = usual_products(variant, schedule.step_n, schedule.tile_in_registers != 0);
  if (schedule.short_cut != 0)
    products.insert(
        {{schedule.step_n, LeftOperand::registers}, {schedule.step_n, LeftOperand::descriptor}});
  if (schedule.short_cut != 0 && variant.pass == Pass::forward) {
    products.emplace(kernel::columns_with_ones(variant.value_size), LeftOperand::registers);
    products.emplace(variant.value_size, LeftOperand::descriptor);
  }
  if (is_fused(variant.pass)) {
    products.insert(
        {{variant.head_size, LeftOperand::descriptor}, {schedule.step_n, LeftOperand::registers}});
  }
  // dbias is dqbias without its dQ.
  const PassRow& pass = row_of(variant.pass == Pass::dbias ? Pass::dqbias : variant.pass);
  SourceText source;
  source.include("core/base.cuh");
  source.write("generated/wgmma.cuh", wgmma_wrappers(variant.dtype, products));
  source.include(fmt::format("pair/{}.cuh", pass.main_loop));
  config.instantiate(source, kernel, fmt::format("pair::{}", pass.main_loop), pass.arguments);
  kernel.source = source.text();
  return kernel;
}

// One copies a bias whose rows TMA cannot read, and adds up the parts of its gradient.
void add_helpers(const Variant& of_call, bool /*backward*/, Passes& passes) {
  passes.add_if(of_call.has_bias(), Pass::add_groups);
}

std::vector<int> half_and_double(int value) { return {value / 2, value * 2}; }

void keep_warpgroups(Schedule& changed, const Schedule& before) {
  changed.entries = before.entries / before.warp_entries * changed.warp_entries;
}

// The fused backward has the registers for one shape of tile, block and step.
bool has_free_shape(Pass pass) { return has_schedule(pass) && !is_fused(pass); }

using Field = ScheduleField;

constexpr std::array kFields{
    Field{"block_m", &Schedule::block_m, has_free_shape, 64, 256, 64},
    Field{"block_n", &Schedule::block_n, has_free_shape, 16, 256, 16},
    kStages,
    Field{"step_n", &Schedule::step_n, has_free_shape, 32, 64, 32},
    Field{.name = "entries",
          .member = &Schedule::entries,
          .belongs_to = sums_one_side,
          .least = 1,
          .most = 8,
          .values_near = half_and_double},
    Field{.name = "warp_entries",
          .member = &Schedule::warp_entries,
          .belongs_to = sums_one_side,
          .least = 1,
          .most = 4,
          .follow = keep_warpgroups},
    Field{"short_cut", &Schedule::short_cut, has_free_shape, 0, 1},
    Field{"tile_stages", &Schedule::tile_stages, has_schedule, 1, 4},
    Field{"tile_in_registers", &Schedule::tile_in_registers, has_schedule, 0, 1},
    Field{"chained", &Schedule::chained, has_free_shape, 0, 1},
    kConditionalRescale,
    kPolynomialExp2,
};

}  // namespace

constinit const Family kFamily{
    .name = "pair",
    .passes = {Pass::forward, Pass::dq, Pass::dkv, Pass::dbias, Pass::dqbias, Pass::dqkvbias},
    // Its kernels have score arithmetic of their own, so it names each change.
    .supports = kBiases | Features{Feature::key_mask, Feature::finite_key_mask, Feature::sinks,
                                   Feature::uneven_heads, Feature::f32_out},
    .shape_class = {Feature::pair_form},
    .indifferent_to = {Feature::uneven_heads},
    .fields = kFields,
    .check_variant = check_variant,
    .default_schedule = default_schedule,
    .check_schedule = check_schedule,
    .kernel_of = kernel_of,
    .add_helpers = add_helpers};

}  // namespace attnjit::generator::pair
