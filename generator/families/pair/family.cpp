#include "generator/families/pair/family.hpp"

#include <algorithm>

#include "generator/emit/config.hpp"
#include "generator/emit/source_text.hpp"
#include "generator/emit/wgmma.hpp"
#include "templates/abi/arguments.h"

namespace attnjit::generator::pair {
namespace {

// Calls that differ only in these get the same kernel.
Variant normalised(Variant variant) {
  if (variant.bias == BiasKind::direct) variant.bias = BiasKind::staged;
  variant.layout = Layout::even_heads;
  variant.short_keys = 0;
  return variant;
}

// The fastest on an H100. More warpgroups beat fewer instructions, as long as registers last.
Schedule preferred_schedule(const Variant& variant, int bucket) {
  const std::int64_t widest = std::max(variant.head_size, variant.value_size);
  const bool is_short = bucket == 0;
  Schedule s{.block_m = 128,
             .block_n = 64,
             .stages = 4,
             .tile_stages = 2,
             .tile_in_registers = 1,
             .chained = 1};
  const bool has_f32_bias = variant.bias_dtype() == DType::f32;
  if (variant.pass == Pass::dqbias) {
    s.block_n = 128;
    s.chained = 0;
    s.tile_in_registers = widest <= 32 && !has_f32_bias ? 1 : 0;
    return s;
  }
  const bool has_four_groups = variant.pass == Pass::forward
                                   ? widest <= 32
                                   : widest <= 16 && has_short_cut(variant) && !has_f32_bias;
  if (!has_four_groups) {
    s.entries = s.warp_entries = widest <= 32 ? 2 : 1;
    return s;
  }
  s.block_m = is_short ? 128 : 256;
  s.entries = is_short ? 2 : 1;
  s.tile_stages = is_short ? 2 : 1;
  if (variant.pass != Pass::forward) return s;
  s.chained = widest <= 16 ? 1 : 0;
  if (!is_short && variant.bias != BiasKind::none) {
    s.entries = s.warp_entries = 2;
    if (has_short_cut(variant)) s.chained = 0;
  } else if (has_short_cut(variant) && !has_f32_bias) {
    s.step_n = 64;
  }
  return s;
}

}  // namespace

void judge_variant(const Variant& variant, Reasons& reasons) {
  reasons.add_if(variant.architecture != kHopper, "needs {} (H100, H200), found {}", kHopper,
                 variant.architecture);
  reasons.add_if(!variant.pair_form,
                 "needs a bias that batch entries or groups share, or else a masked_score, with "
                 "two entries or more, 32 queries or more, and a key head for each head");
  reasons.add_if(!is_half(variant.dtype), "needs q, k and v in f16 or bf16, found {}",
                 name_of(variant.dtype));
  // The Hopper family reads a key mask element by element, and is otherwise at home from 40 on.
  const int largest = variant.key_mask ? 64 : 32;
  for (const auto& [kind, size] :
       {std::pair("head", variant.head_size), {"value", variant.value_size}}) {
    reasons.add_if(size < 8 || size > largest || size % 8 != 0,
                   "needs a {} size that is a multiple of 8 up to 32, or 64 with a key mask, "
                   "found {}",
                   kind, size);
  }
  reasons.add_if(!variant.is_aligned(),
                 "needs matrices whose rows are contiguous and start at multiples of 16 bytes");
  reasons.add_if(variant.mask != MaskKind::none || variant.ragged || variant.boolean_mask ||
                     variant.softcap || variant.alibi || variant.dropout || variant.block_lists ||
                     variant.functions,
                 "takes no band, lengths, mask for each score, softcap, ALiBi, dropout, block "
                 "lists or functions");
  const Pass pass = variant.pass;
  reasons.add_if(pass != Pass::forward && pass != Pass::dq && pass != Pass::dkv &&
                     (pass != Pass::dqbias || variant.bias == BiasKind::none),
                 "has no {} pass", name_of(pass));
}

Schedule default_schedule(const Variant& variant, int bucket) {
  Schedule schedule = preferred_schedule(variant, bucket);
  schedule.short_cut = has_short_cut(variant) ? 1 : 0;
  return fitted(variant, schedule);
}

Kernel kernel_of(const Variant& given, const Schedule& schedule) {
  const Variant variant = normalised(given);
  const hopper::Resources resources = resources_of(variant, schedule);
  Kernel kernel{.variant = variant,
                .family = kFamily,
                .schedule = schedule,
                .entry_point = entry_point_of(variant),
                .threads = resources.threads,
                .shared_bytes = resources.shared_bytes,
                .uses_tensor_maps = true};
  Variant any_heads = variant;
  any_heads.layout = Layout::uneven_heads;
  Config config(any_heads, schedule, false);
  hopper::define_pipeline(config, schedule, resources);
  config.define("kEntries", schedule.entries);
  config.define("kWarpEntries", schedule.warp_entries);
  config.define("kStepN", schedule.step_n);
  config.define("kShortCut", schedule.short_cut != 0);
  config.define("kSumsBias", variant.pass == Pass::dqbias);

  Products products = usual_products(variant, schedule.step_n, schedule.tile_in_registers != 0);
  if (schedule.short_cut != 0)
    products.insert(
        {{schedule.step_n, LeftOperand::registers}, {schedule.step_n, LeftOperand::descriptor}});
  if (schedule.short_cut != 0 && variant.pass == Pass::forward)
    products.emplace(kernel::columns_with_ones(variant.value_size), LeftOperand::registers);
  const MainLoop loop = main_loop_of(variant.pass);
  SourceText source;
  source.include("core/base.cuh");
  source.write("generated/wgmma.cuh", wgmma_wrappers(variant.dtype, products));
  source.include(fmt::format("pair/{}.cuh", loop.name));
  config.instantiate(source, kernel, fmt::format("pair::{}", loop.name), loop.arguments);
  kernel.source = source.text();
  return kernel;
}

}  // namespace attnjit::generator::pair
