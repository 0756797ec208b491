#include "generator/emit/config.hpp"

namespace attnjit::generator {

Config::Config(const Variant& variant, const Schedule& schedule, bool stages_bias, bool may_split) {
  define("kType", variant.dtype);
  define("kHeadSize", variant.head_size);
  define("kValueSize", variant.value_size);
  define("kAligned", variant.is_aligned());
  define("kEvenHeads", variant.layout() == Layout::even_heads);
  define("kRecomputesWeights", is_gradient(variant.pass));
  define("kKeyRows", has_key_rows(variant.pass));
  define("kScoreGradient", needs_score_gradient(variant.pass));
  define("kQkGradient", writes_dq_or_dk(variant.pass));
  define("kVoGradient", writes_dv(variant.pass));
  define("kOrdered", variant.pass == Pass::dkvq);
  define("kHasResidue", variant.has_residue() && writes_dq(variant.pass));
  define_features(variant);
  define("kBoundedLeft", variant.band == BandKind::window);
  define("kChangesScores", variant.changes_scores());
  define("kBias", variant.has_bias());
  define("kStagedBias", stages_bias);
  define("kBiasPairs", false);
  define("kBiasType", variant.bias_dtype());
  define("kSparse", variant.is_sparse());
  define("kSummarised", variant.is_summarised());
  define("kMaySplit", may_split);
  define("kEightBit", variant.has_eight_bit_products());
  define("kInt8Scores", variant.has_int8_scores());

  define("kBlockM", schedule.block_m);
  define("kBlockN", schedule.block_n);
  define("kSingleBlock", variant.pass == Pass::forward && variant.short_keys > 0 &&
                             variant.short_keys <= schedule.block_n);
  define("kStages", schedule.stages);
  define("kTileInRegisters", schedule.tile_in_registers != 0);
  define("kConditionalRescale", schedule.conditional_rescale != 0);
  define("kPolynomialExp2", schedule.polynomial_exp2);
}

void Config::define_features(const Variant& variant) {
  for (const FeatureRow& row : kFeatures) {
    if (!row.constant.empty()) define(row.constant, variant.all_features().has(row.feature));
  }
}

void Config::instantiate(SourceText& source, const Kernel& kernel, std::string_view function,
                         std::string_view arguments) const {
  // Without a count, ptxas spills to fit more blocks. That pays only in the helpers that stream.
  const Pass pass = kernel.variant.pass;
  const bool streams = is_helper(pass) && pass != Pass::list_tiles && pass != Pass::merge_splits &&
                       pass != Pass::summarise_mask && pass != Pass::plan_serving &&
                       pass != Pass::append_kv && pass != Pass::write_slabs;
  const std::string blocks = streams ? "" : fmt::format(", {}", kernel.blocks_per_multiprocessor);
  const std::string cluster =
      kernel.cluster_blocks > 1 ? fmt::format(" __cluster_dims__({}, 1, 1)", kernel.cluster_blocks)
                                : "";
  std::string opening;
  if (pass == Pass::forward)
    opening = "  if (attnjit::kernel::ptx::is_clear(args.only_if)) return;\n";
  if (!kernel.waits_by_itself) opening += "  attnjit::kernel::ptx::follow_previous_kernel();\n";
  source.include("ptx/dependent_launch.cuh");
  const std::string text = fmt::format(
      R"cuda(struct Config {{
{}  static constexpr auto kClusterBlocks = {};
}};

extern "C" __global__ void __launch_bounds__({}{}){}
{}(const {}attnjit::kernel::{} args) {{
{}  attnjit::kernel::{}<Config>(args);
}}
)cuda",
      constants_, kernel.cluster_blocks, kernel.threads, blocks, cluster, kernel.entry_point,
      kernel.variant.architecture.capability >= 70 ? "__grid_constant__ " : "", arguments, opening,
      function);
  source.write("generated/kernel.cu", text);
}

}  // namespace attnjit::generator
