#include "generator/families/decode/family.hpp"

#include <array>
#include <bit>

#include "generator/emit/config.hpp"
#include "generator/emit/function_source.hpp"
#include "generator/emit/source_text.hpp"
#include "generator/families/decode/resources.hpp"
#include "generator/families/portable/resources.hpp"
#include "generator/spec/buckets.hpp"
#include "generator/spec/occupancy.hpp"

namespace attnjit::generator::decode {
namespace {

constexpr int kWidestHead = 1024;

void check_variant(const Variant& variant, Reasons& reasons) {
  reasons.add_if(variant.pass == Pass::forward && !variant.has(Feature::decoding),
                 "is for few queries against many keys");
  reasons.add_if(!(variant.has_quantised_keys() ? is_half(variant.dtype) : is_float(variant.dtype)),
                 "needs q in f16 or bf16{}, found {}",
                 variant.has_quantised_keys() ? "" : " or f32", name_of(variant.dtype));
  reasons.add_if(!portable::uses_tensor_cores(variant), "needs tensor cores for {}, which {} lacks",
                 name_of(variant.dtype), variant.architecture);
  const std::int64_t widest = std::max(variant.head_size, variant.value_size);
  const bool takes_wide =
      is_half(variant.dtype) && variant.architecture.capability >= 80 && widest <= kWidestHead;
  reasons.add_if(
      (variant.is_wide() && !takes_wide) || std::min(variant.head_size, variant.value_size) < 1,
      "needs head and value sizes from 1 to 256, and in f32 of 256 together; from sm_80 on, f16 "
      "and bf16 may have {}",
      kWidestHead);
}

bool fits(const Variant& variant, const Schedule& s) {
  return needs_of(variant, s).shared_bytes <= most_shared_bytes(variant.architecture);
}

// For full tiles, as wide as the registers allow.
int tall_block_n(const Variant& variant) {
  const std::int64_t held = variant.head_size * bytes_of(variant.dtype) / 4 + variant.value_size;
  return held <= 256 ? 64 : held <= 320 ? 32 : 16;
}

bool is_alone(const Variant& variant, const Schedule& s) {
  return blocks_that_fit(variant.architecture, needs_of(variant, s)) == 1;
}

// Two blocks on a multiprocessor fall out of step, and fill each other's gaps. This lowers a field
// if that makes room for a second.
void make_room(const Variant& variant, Schedule& s, int Schedule::*field, int least) {
  Schedule smaller = s;
  smaller.*field = std::min(s.*field, least);
  if (is_alone(variant, s) && !is_alone(variant, smaller)) s = smaller;
}

// One strip is bound by memory, and slower with more than two stages. Four strips would spill.
Schedule wide_schedule(const Variant& variant) {
  const std::int64_t widest = std::max(variant.head_size, variant.value_size);
  const bool has_one_strip = variant.has(Feature::few_rows) || variant.has_quantised_keys() ||
                             widest > kWidestForFourWarps;
  Schedule s{.block_m = 32, .block_n = 32, .stages = 3, .late_loads = 1};
  if (has_one_strip) s = {.block_m = 16, .block_n = 32, .stages = 2};
  make_room(variant, s, &Schedule::block_n, 16);
  while (!fits(variant, s) && (lower(s.block_n, 16, 16) || lower(s.stages, 1))) {
  }
  return s;
}

Schedule invariant_schedule(const Variant& variant) {
  Schedule s{.block_m = kFewRows,
             .block_n = tall_block_n(variant),
             .stages = variant.architecture.capability < 80 ? 1 : 3};
  make_room(variant, s, &Schedule::stages, 2);
  while (!fits(variant, s) && (lower(s.stages, 2) || lower(s.block_n, 16, s.block_n / 2))) {
  }
  return s;
}

Schedule key_parallel_schedule(const Variant& variant) {
  // Fewer warps start and end a split sooner. With two stages, more blocks share a multiprocessor,
  // but shuffled pages, bytes that need converting and small heads do better with three.
  const bool is_small = (variant.head_size + variant.value_size) * bytes_of(variant.dtype) <= 256;
  const bool looks_up = variant.features.has_any({Feature::paged, Feature::key_indices});
  const bool has_three = looks_up || variant.has_quantised_keys() || is_small;
  // Reads of a mask or a bias wait behind the copies. Small blocks leave others to fill that gap.
  const bool reads_scores =
      variant.has_bias() || variant.has(Feature::boolean_mask) || variant.has(Feature::key_mask);
  Schedule s{.block_m = kFewRows,
             .block_n = reads_scores && !has_three ? 16 : 32,
             .stages = has_three ? 3 : 2};
  // Few rows may be the mean of a packed batch that has a prompt too.
  const bool may_be_long = variant.has(Feature::serving) || !variant.has(Feature::few_rows);
  if (may_be_long && may_have_long_loop(variant)) s.long_block_n = tall_block_n(variant);
  // Copies that pass through registers gain nothing from an early start.
  if (variant.architecture.capability < 80) s.stages = 1;
  if (may_be_long) {
    if (!variant.has_quantised_keys() && !is_small) s.block_n = 16;
    make_room(variant, s, &Schedule::stages, 2);
  }
  while (!fits(variant, s) &&
         (lower(s.block_n, 16, 16) || lower(s.stages, 2) || lower(s.block_m, 16, s.block_m / 2))) {
  }
  // A block that has its multiprocessor to itself needs a third stage to cover the ends of splits.
  Schedule deeper = s;
  deeper.stages = 3;
  return s.stages == 2 && is_alone(variant, s) && fits(variant, deeper) ? deeper : s;
}

Schedule default_schedule(const Variant& variant, int /*bucket*/) {
  if (variant.is_wide()) return wide_schedule(variant);
  return is_row_parallel(variant) ? invariant_schedule(variant) : key_parallel_schedule(variant);
}

void check_schedule(const Variant& variant, const Schedule& s, Reasons& reasons) {
  const kernel::decode::Sizes sizes = sizes_of(variant, s);
  const auto is_power_of_two = [](int n) { return std::has_single_bit(static_cast<unsigned>(n)); };
  // Each lane finds the rows of one key.
  const int widest = sizes.is_row_parallel && sizes.warps() > 1 ? 2 * kWarpSize : kWarpSize;
  reasons.add_if(!is_power_of_two(s.block_m) || !is_power_of_two(s.block_n) || s.block_n > widest,
                 "needs a block_m that is a power of two, and a block_n of {}",
                 widest == kWarpSize ? "16 or 32" : "16, 32 or 64");
  reasons.add_if(sizes.warps() > 8, "needs a block_m of 64 at most for wide heads");
  reasons.add_if(s.polynomial_exp2 != 0, "has no use for polynomial exponentials");
  check_needs(variant.architecture, needs_of(variant, s), reasons);
}

Kernel kernel_of(const Variant& variant, const Schedule& asked) {
  const LongLoop second = long_loop(variant, asked);
  Schedule schedule = asked;
  schedule.long_block_n = second.block_n;
  // Whether row_max may lag is decided for all of a strip's rows together.
  if (variant.has(Feature::invariant)) schedule.conditional_rescale = 0;
  const BlockNeeds needs = needs_of(variant, schedule);
  Variant baked = variant;
  if (variant.has(Feature::staged_bias)) baked.set_bias(Feature::direct_bias);
  const kernel::decode::Sizes sizes = sizes_of(variant, schedule);
  baked.features.set(Feature::values_in_keys, sizes.has_values_in_keys);
  Kernel kernel{.variant = baked,
                .schedule = schedule,
                .entry_point = entry_point_of(baked),
                .threads = needs.warps * kWarpSize,
                .shared_bytes = needs.shared_bytes,
                .blocks_per_multiprocessor = blocks_that_fit(variant.architecture, needs)};
  Config config(baked, schedule, false);
  config.define("kBytes",
                fmt::format("attnjit::kernel::Bytes::{}",
                            variant.has_quantised_keys() ? name_of(variant.key_dtype()) : "none"));
  config.define("kThreads", kernel.threads);
  config.define("kLateLoads", schedule.late_loads != 0);
  config.define("kSharedBytes", kernel.shared_bytes);
  config.define("kRowParallel", sizes.is_row_parallel);
  config.define("kTeam", sizes.team);
  config.define("kLongBlockN", second.block_n);
  config.define("kLongStages", second.stages);

  SourceText source;
  source.include("decode/forward.cuh");
  add_functions(source, config, variant);
  config.instantiate(source, kernel, "decode::forward", "DecodeArguments");
  kernel.source = source.text();
  return kernel;
}

void add_helpers(const Variant& /*of_call*/, bool /*backward*/, Passes& passes) {
  passes.add(Pass::merge_splits);
}

constexpr std::array kFields{
    ScheduleField{"block_m", &Schedule::block_m, has_softmax, 16, kMostTileRows, 16},
    kBlockN,
    kStages,
    ScheduleField{"late_loads", &Schedule::late_loads, has_softmax, 0, 1},
    ScheduleField{"long_block_n", &Schedule::long_block_n, has_softmax, 0, 64, 16,
                  may_have_long_loop},
    kConditionalRescale,
    kPolynomialExp2,
};

}  // namespace

bool is_long(const Kernel& kernel, std::int64_t rows) {
  return kernel.schedule.long_block_n > 0 && rows > kernel.schedule.block_m / 2;
}

int stage_keys(const Kernel& kernel, std::int64_t rows) {
  const Schedule& s = kernel.schedule;
  return is_long(kernel, rows) ? s.long_block_n : sizes_of(kernel.variant, s).blocks() * s.block_n;
}

constinit const Family kFamily{
    .name = "decode",
    .passes = {Pass::forward},
    .supports = kScoreChanges | kQuantised |
                Features{Feature::band, Feature::ragged, Feature::paged, Feature::mask_function,
                         Feature::sinks, Feature::uneven_heads, Feature::tf32, Feature::f32_out,
                         Feature::token_scales, Feature::key_indices, Feature::values_in_keys,
                         Feature::invariant},
    .shape_class = {Feature::decoding},
    .fields = kFields,
    .check_variant = check_variant,
    .default_schedule = default_schedule,
    .check_schedule = check_schedule,
    .kernel_of = kernel_of,
    .add_helpers = add_helpers};

}  // namespace attnjit::generator::decode
