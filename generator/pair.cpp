#include "generator/pair.hpp"

#include <algorithm>

#include "generator/config.hpp"
#include "generator/source_text.hpp"

namespace attnjit::generator::pair {
namespace {

// Calls that differ only in these get the same kernel.
Variant normalised(Variant variant) {
  if (variant.bias == BiasKind::direct) variant.bias = BiasKind::staged;
  variant.layout = Layout::even_heads;
  variant.short_keys = 0;
  return variant;
}

}  // namespace

void judge_variant(const Variant& variant, Reasons& reasons) {
  reasons.add_if(variant.architecture != kHopper, "needs {} (H100, H200), found {}", kHopper,
                 variant.architecture);
  reasons.add_if(!variant.pair_form,
                 "needs a bias that batch entries or groups share, or else a masked_score, with "
                 "two entries or more, 32 queries or more, and a key head for each head");
  reasons.add_if(variant.dtype != DType::f16 && variant.dtype != DType::bf16,
                 "needs q, k and v in f16 or bf16, found {}", name_of(variant.dtype));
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
                     variant.softcap || variant.alibi || variant.dropout,
                 "takes no band, lengths, mask for each score, softcap, ALiBi or dropout");
  const Pass pass = variant.pass;
  reasons.add_if(pass != Pass::forward && pass != Pass::dq && pass != Pass::dkv &&
                     (pass != Pass::dbias || variant.bias == BiasKind::none),
                 "has no {} pass", name_of(pass));
}

// These come from counts of registers and of bytes read. No GPU has timed them.
Schedule default_schedule(const Variant& variant, int /*bucket*/) {
  const bool has_bias = variant.bias != BiasKind::none;
  const std::int64_t widest = std::max(variant.head_size, variant.value_size);
  Schedule schedule{
      .block_m = 128, .block_n = 32, .stages = 3, .tile_in_registers = 1, .strips = 2};
  if (variant.pass == Pass::dbias) {
    schedule.block_n = kWarpColumns;
    schedule.strips = 1;
  } else {
    // A warp that takes two entries reads and unpacks the bias once for both.
    schedule.entries = !has_bias ? 1 : widest <= 16 ? 4 : 2;
    schedule.warp_entries = has_bias ? 2 : 1;
    schedule.short_cut = variant.pass == Pass::forward && variant.dtype == DType::bf16 ? 1 : 0;
    if (!has_bias) schedule.block_n = 64;
    if (has_bias) schedule.stages = 2;
  }
  return fitted(variant, schedule);
}

Kernel kernel_of(const Variant& given, const Schedule& schedule) {
  const Variant variant = normalised(given);
  const Resources resources = resources_of(variant, schedule);
  Kernel kernel{.variant = variant,
                .family = kFamily,
                .schedule = schedule,
                .entry_point = entry_point_of(variant),
                .threads = resources.threads,
                .shared_bytes = resources.shared_bytes,
                .blocks_per_multiprocessor = resources.blocks_per_multiprocessor};
  Variant any_heads = variant;
  any_heads.layout = Layout::uneven_heads;
  Config config(any_heads, schedule, false);
  config.define("kTf32", false);
  config.define("kThreads", resources.threads);
  config.define("kBlockThreads", resources.threads);
  config.define("kStrips", schedule.strips);
  config.define("kEntries", schedule.entries);
  config.define("kWarpEntries", schedule.warp_entries);
  config.define("kWarpColumns", kWarpColumns);
  config.define("kShortCut", schedule.short_cut != 0);
  config.define("kOutputPatches", resources.output_patches);
  config.define("kSharedBytes", resources.shared_bytes);

  const MainLoop loop = main_loop_of(variant.pass);
  SourceText source;
  source.include("portable/tensor_products.cuh");
  source.include(fmt::format("pair/{}.cuh", loop.name));
  source.write("generated/kernel.cu",
               config.instantiate(kernel, fmt::format("pair::{}", loop.name), loop.arguments));
  kernel.source = source.text();
  return kernel;
}

}  // namespace attnjit::generator::pair
