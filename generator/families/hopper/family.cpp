#include "generator/families/hopper/family.hpp"

#include <fmt/format.h>

#include <utility>

#include "generator/emit/config.hpp"
#include "generator/emit/function_source.hpp"
#include "generator/emit/source_text.hpp"
#include "generator/emit/wgmma.hpp"

namespace attnjit::generator::hopper {
namespace {

Products products_of(const Variant& variant, const Schedule& schedule) {
  Products products = usual_products(variant, schedule.block_n, schedule.tile_in_registers != 0);
  if (variant.pass == Pass::dqkv) products.emplace(variant.head_size, LeftOperand::descriptor);
  return products;
}

}  // namespace

void judge_variant(const Variant& variant, Reasons& reasons) {
  reasons.add_if(variant.architecture != kHopper, "needs {} (H100, H200), found {}", kHopper,
                 variant.architecture);
  reasons.add_if(!is_half(variant.dtype), "needs q, k and v in f16 or bf16, found {}",
                 name_of(variant.dtype));
  const int largest = variant.pass == Pass::forward || variant.pass == Pass::dv ? 512 : 256;
  for (const auto& [kind, size] :
       {std::pair("head", variant.head_size), {"value", variant.value_size}}) {
    reasons.add_if(size < 8 || size > largest || size % 8 != 0,
                   "needs a {} size that is a multiple of 8 up to {}, found {}", kind, largest,
                   size);
  }
  reasons.add_if(
      variant.layout != Layout::even_heads,
      "needs matrices whose rows are contiguous and start at multiples of 16 bytes, with "
      "their heads evenly spaced");
  reasons.add_if(variant.pass == Pass::dqbias || variant.pass == Pass::dtensor, "has no {} pass",
                 name_of(variant.pass));
  if (variant.pass != Pass::dqkv) return;
  reasons.add_if(variant.short_keys == 0, "fuses the backward only for short keys");
  reasons.add_if(variant.bias != BiasKind::none || variant.boolean_mask,
                 "fuses the backward only without a bias or a mask for each score");
  if (!reasons.any()) judge_schedule(variant, default_schedule(variant, 0), reasons);
}

Kernel kernel_of(const Variant& variant, const Schedule& schedule) {
  const Resources resources = resources_of(variant, schedule);
  Kernel kernel{.variant = variant,
                .family = kFamily,
                .schedule = schedule,
                .entry_point = entry_point_of(variant),
                .threads = resources.threads,
                .shared_bytes = resources.shared_bytes,
                .uses_tensor_maps = true,
                .value_slice = value_slice(variant)};
  Variant launched = variant;
  launched.value_size = kernel.value_slice;
  Config config(launched, schedule, variant.bias == BiasKind::staged);
  define_pipeline(config, schedule, resources);
  config.define("kBiasStages", schedule.bias_stages);
  config.define("kPingPong", schedule.ping_pong);
  if (variant.pass == Pass::dqkv) {
    config.define("kShortKeys", variant.short_keys);
    config.define("kStrips", fused_strips(variant));
  }

  const MainLoop loop = main_loop_of(variant.pass);
  SourceText source;
  source.include("core/base.cuh");
  source.write("generated/wgmma.cuh",
               wgmma_wrappers(variant.dtype, products_of(launched, schedule)));
  source.include(fmt::format("hopper/{}.cuh", loop.name));
  add_functions(source, config, variant);
  config.instantiate(source, kernel, fmt::format("hopper::{}", loop.name), loop.arguments);
  kernel.source = source.text();
  return kernel;
}

}  // namespace attnjit::generator::hopper
