#include "generator/hopper.hpp"

#include <fmt/format.h>

#include <set>
#include <utility>

#include "generator/config.hpp"
#include "generator/source_text.hpp"
#include "generator/wgmma.hpp"

namespace attnjit::generator::hopper {
namespace {

// A function in templates/hopper/, in the file of its name.
struct MainLoop {
  std::string_view name;
  std::string_view arguments;
};

MainLoop main_loop_of(Pass pass) {
  if (pass == Pass::forward) return {"forward", "ForwardArguments"};
  if (pass == Pass::dbias) return {"bias_gradient", "BiasGradientArguments"};
  return {"gradient", "GradientArguments"};
}

std::string wgmma_wrappers(const Variant& variant, const Schedule& schedule) {
  std::set<std::pair<int, LeftOperand>> products{{schedule.block_n, schedule.tile_in_registers != 0
                                                                        ? LeftOperand::registers
                                                                        : LeftOperand::descriptor}};
  if (writes_dq_or_dk(variant.pass)) products.emplace(variant.head_size, LeftOperand::registers);
  if (sums_values(variant.pass)) {
    products.emplace(variant.value_size, LeftOperand::registers);
  }
  std::string text;
  for (const auto& [columns, left] : products) text += wgmma_wrapper(variant.dtype, columns, left);
  return text;
}

void define_variant(Config& config, const Variant& variant) {
  config.define("kType", variant.dtype);
  config.define("kHeadSize", variant.head_size);
  config.define("kValueSize", variant.value_size);
  config.define("kKeyRows", has_key_rows(variant.pass));
  config.define("kScoreGradient", needs_score_gradient(variant.pass));
  config.define("kQkGradient", writes_dq_or_dk(variant.pass));
  config.define("kVoGradient", writes_dv(variant.pass));
  config.define("kRagged", variant.ragged);
  config.define("kBoundedLeft", variant.mask == MaskKind::window);
  config.define("kBoundedRight", variant.mask != MaskKind::none);
  config.define("kChangesScores", variant.changes_scores());
  config.define("kSoftcap", variant.softcap);
  config.define("kAlibi", variant.alibi);
  config.define("kBias", variant.bias != BiasKind::none);
  config.define("kStagedBias", variant.bias == BiasKind::staged);
  config.define("kBiasType", variant.bias == BiasKind::direct_f32 ? DType::f32 : variant.dtype);
  config.define("kBooleanMask", variant.boolean_mask);
  config.define("kKeyMask", variant.key_mask);
  config.define("kSinks", variant.sinks);
  config.define("kDropout", variant.dropout);
}

void define_schedule(Config& config, const Schedule& schedule, const Resources& resources) {
  config.define("kBlockM", schedule.block_m);
  config.define("kBlockN", schedule.block_n);
  config.define("kStages", schedule.stages);
  config.define("kTileStages", schedule.tile_stages);
  config.define("kBiasStages", schedule.bias_stages);
  config.define("kTileInRegisters", schedule.tile_in_registers != 0);
  config.define("kPingPong", schedule.ping_pong);
  config.define("kChained", schedule.chained != 0);
  config.define("kConditionalRescale", schedule.conditional_rescale != 0);
  config.define("kPolynomialExp2", schedule.polynomial_exp2);
  config.define("kProducerRegisters", resources.producer_registers);
  config.define("kConsumerRegisters", resources.consumer_registers);
  config.define("kOutputPatches", resources.output_patches);
  config.define("kSharedBytes", resources.shared_bytes);
}

}  // namespace

std::vector<std::string> reasons_to_decline(const Variant& variant) {
  std::vector<std::string> reasons;
  if (variant.architecture != kHopper) {
    reasons.push_back(fmt::format("needs {} (H100, H200), found {}", name_of(kHopper),
                                  name_of(variant.architecture)));
  }
  if (variant.dtype != DType::f16 && variant.dtype != DType::bf16) {
    reasons.push_back(
        fmt::format("needs q, k and v in f16 or bf16, found {}", name_of(variant.dtype)));
  }
  for (const auto& [kind, size] :
       {std::pair("head", variant.head_size), {"value", variant.value_size}}) {
    if (size < 64 || size > 256 || size % 64 != 0) {
      reasons.push_back(
          fmt::format("needs a {} size of 64, 128, 192 or 256, found {}", kind, size));
    }
  }
  return reasons;
}

Kernel kernel_of(const Variant& variant, const Schedule& schedule) {
  const Resources resources = resources_of(variant, schedule);
  Kernel kernel{.variant = variant,
                .family = kFamily,
                .schedule = schedule,
                .entry_point = entry_point_of(variant),
                .threads = resources.threads,
                .shared_bytes = resources.shared_bytes};
  Config config;
  define_variant(config, variant);
  define_schedule(config, schedule, resources);

  const MainLoop loop = main_loop_of(variant.pass);
  SourceText source;
  source.include("base.cuh");
  source.write("generated/wgmma.cuh", wgmma_wrappers(variant, schedule));
  source.include(fmt::format("hopper/{}.cuh", loop.name));
  source.write("generated/kernel.cu",
               config.instantiate(kernel, fmt::format("hopper::{}", loop.name), loop.arguments));
  kernel.source = source.text();
  return kernel;
}

}  // namespace attnjit::generator::hopper
