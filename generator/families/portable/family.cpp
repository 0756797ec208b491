#include "generator/families/portable/family.hpp"

#include <array>
#include <utility>

#include "generator/emit/config.hpp"
#include "generator/emit/function_source.hpp"
#include "generator/emit/source_text.hpp"
#include "generator/families/portable/tangents.hpp"
#include "generator/spec/eight_bit.hpp"

namespace attnjit::generator::portable {
namespace {

// The file and the function, where those are not the usual ones.
std::pair<std::string_view, std::string> place_of(const PassRow& pass, const Variant& variant) {
  if (variant.has_eight_bit_products()) return {"eight_bit_forward", "eight_bit_forward"};
  if (reads_tangents(variant.pass)) return {"tangents", std::string(pass.main_loop)};
  if (variant.pass == Pass::dkeybias) return {"bias_gradient", "key_bias_gradient"};
  if (variant.is_wide() && variant.pass != Pass::dbias && variant.pass != Pass::dtensor)
    return {"wide", fmt::format("wide_{}", pass.main_loop)};
  return {pass.main_loop, std::string(pass.main_loop)};
}

void check_fusion(const Variant& variant, Reasons& reasons) {
  reasons.add_if(variant.short_keys == 0, "fuses the backward only for short keys");
  reasons.add_if(variant.dtype == DType::f32 || !uses_tensor_cores(variant),
                 "fuses the backward only for 16-bit types on tensor cores");
  reasons.add_if(!variant.fits_dk_and_dv(), "cannot hold dK and dV together at these sizes");
  if (!reasons.any()) check_schedule(variant, default_schedule(variant, 0), reasons);
}

void check_variant(const Variant& variant, Reasons& reasons) {
  reasons.add_if(variant.architecture.capability < 60, "needs sm_60 or later, found {}",
                 variant.architecture);
  reasons.add_if(!is_float(variant.dtype), "needs q, k and v in f16, bf16 or f32, found {}",
                 name_of(variant.dtype));
  for (const auto& [kind, size] :
       {std::pair("head", variant.head_size), {"value", variant.value_size}}) {
    reasons.add_if(size < 1 || size > kLargestSize, "needs a {} size from 1 to {}, found {}", kind,
                   kLargestSize, size);
  }
  if (variant.has(Feature::e4m3_inputs)) check_eight_bit_products(variant, reasons);
  if (variant.pass == Pass::dqkv) check_fusion(variant, reasons);
  if (reads_tangents(variant.pass)) check_tangent_sizes(variant, reasons);
  reasons.add_if(
      variant.pass == Pass::dkv && !variant.fits_dk_and_dv() && !joins_wide_sums(variant),
      "cannot hold dK and dV together at these sizes");
}

Kernel kernel_of(const Variant& variant, const Schedule& schedule) {
  const Resources resources = resources_of(variant, schedule);
  // For where a split's blocks end. Few queries get one strip anyway.
  const bool lacks_register =
      variant.pass == Pass::forward && schedule.strips * variant.value_size > 128;
  Kernel kernel{.variant = variant,
                .schedule = schedule,
                .entry_point = entry_point_of(variant),
                .threads = resources.threads,
                .shared_bytes = resources.shared_bytes,
                .blocks_per_multiprocessor = resources.blocks_per_multiprocessor,
                .partial_sum_bytes = resources.partial_sum_bytes,
                .may_split = variant.may_split() && !lacks_register};
  Config config(variant, schedule, stages_bias(variant), kernel.may_split);
  config.define("kThreads", resources.threads);
  config.define("kStrips", schedule.strips);
  config.define("kPaired", schedule.paired != 0);
  config.define("kSliced", schedule.sliced != 0);
  config.define("kCrossed", crosses(variant, schedule));
  config.define("kFused", variant.pass == Pass::dqkv);
  config.define("kLateLoads", schedule.late_loads != 0);
  config.define("kEpilogueBuffers", resources.epilogue_buffers);
  config.define("kSharedBytes", resources.shared_bytes);
  if (reads_tangents(variant.pass)) config.define("kTileStages", 1);
  if (streams_chunks(variant)) {
    config.define("kChunkColumns", chunk_columns(variant));
    config.define("kSliceColumns", slice_columns(variant));
    config.define("kSpan", schedule.span);
  }

  const PassRow& pass = row_of(variant.pass);
  const auto [file, function] = place_of(pass, variant);
  SourceText source;
  source.include(uses_tensor_cores(variant) ? "warp_mma/tensor_products.cuh"
                                            : "warp_mma/plain_products.cuh");
  source.include(fmt::format("portable/{}.cuh", file));
  add_functions(source, config, variant);
  config.instantiate(source, kernel, fmt::format("portable::{}", function), pass.arguments);
  kernel.source = source.text();
  return kernel;
}

bool sums_dk_and_dv(Pass pass) { return pass == Pass::dkv; }
bool may_be_wide(Pass pass) { return sums_one_side(pass) && pass != Pass::dkv; }

using Field = ScheduleField;

constexpr std::array kFields{
    Field{"block_m", &Schedule::block_m, has_schedule, 16, 256, 16},
    kBlockN,
    kStages,
    Field{"strips", &Schedule::strips, has_no_tangents, 1, 2},
    Field{"span", &Schedule::span, may_be_wide, 1, 16, 1,
          [](const Variant& variant) { return variant.is_wide(); }},
    Field{"paired", &Schedule::paired, is_one_gradient, 0, 1},
    Field{"sliced", &Schedule::sliced, sums_dk_and_dv, 0, 1, 1, can_slice},
    Field{"crossed", &Schedule::crossed, is_one_gradient, 0, 1, 1, can_cross},
    Field{"late_loads", &Schedule::late_loads, sums_one_side, 0, 1},
    Field{"tile_in_registers", &Schedule::tile_in_registers, sums_one_side, 0, 1},
    kConditionalRescale,
    kPolynomialExp2,
};

}  // namespace

constinit const Family kFamily{
    .name = "portable",
    .passes = {Pass::forward, Pass::dq, Pass::dkv, Pass::dk, Pass::dv, Pass::dqkv, Pass::dbias,
               Pass::dkeybias, Pass::dtensor, Pass::jvp, Pass::d2q, Pass::d2kv, Pass::d2k,
               Pass::d2v, Pass::d2bias, Pass::d2keybias},
    .supports = kScoreChanges | kLayouts | kEightBits |
                Features{Feature::band, Feature::ragged, Feature::paged, Feature::block_lists,
                         Feature::mask_function, Feature::sinks, Feature::dropout, Feature::tf32,
                         Feature::f32_out},
    .fields = kFields,
    .check_variant = check_variant,
    .default_schedule = default_schedule,
    .check_schedule = check_schedule,
    .kernel_of = kernel_of,
    .add_helpers = add_tile_lists,
    .joins_wide_sums = joins_wide_sums};

}  // namespace attnjit::generator::portable
