#include "generator/families/hopper/resources.hpp"

#include <algorithm>

#include "generator/families/hopper/tangents.hpp"
#include "generator/families/hopper/wide.hpp"
#include "generator/spec/eight_bit.hpp"
#include "generator/spec/occupancy.hpp"
#include "templates/hopper/layout.h"

namespace attnjit::generator::hopper {
namespace {

int consumer_groups(const Schedule& schedule) { return schedule.block_m / kGroupRows; }

int shared_bytes(const Variant& variant, const Schedule& s, bool epilogue_buffers) {
  if (reads_tangents(variant.pass)) return tangent_shared_bytes(variant, s, epilogue_buffers);
  const int head_size = halves_in_head(variant);
  const auto value_size = static_cast<int>(value_slice(variant));
  if (variant.pass == Pass::dkvq)
    return kernel::hopper::ordered_layout_of(head_size, value_size, s.stages, s.tile_stages).bytes;
  if (variant.pass == Pass::dqkv) {
    const kernel::hopper::FusedSizes sizes{.head_size = head_size,
                                           .value_size = value_size,
                                           .keys = variant.short_keys,
                                           .block_n = s.block_n,
                                           .stages = s.stages,
                                           .tile_stages = s.tile_stages,
                                           .epilogue_buffers = epilogue_buffers};
    return fused_layout_of(sizes).bytes;
  }
  const kernel::hopper::Sizes sizes{
      .head_size = head_size,
      .value_size = value_size,
      .value_slab_rows = value_slab_rows(variant),
      .block_m = s.block_m,
      .block_n = s.block_n,
      .stages = s.stages,
      .tile_stages = s.tile_stages,
      .bias_stages = variant.has(Feature::staged_bias) ? s.bias_stages : 0,
      .key_rows = has_key_rows(variant.pass),
      .score_gradient = needs_score_gradient(variant.pass),
      .epilogue_buffers = epilogue_buffers};
  return layout_of(sizes).bytes;
}

// Of the resident matrices, in whole steps.
int resident_columns(const Variant& variant) {
  return static_cast<int>(
      round_up(halves_in_head(variant), kernel::kStepDepth) +
      (needs_score_gradient(variant.pass) ? round_up(variant.value_size, kernel::kStepDepth) : 0));
}

// Those that hold matrices. An accumulator takes one for two columns, and an operand one for four.
int matrix_registers(const Variant& variant, const Schedule& schedule) {
  const Pass pass = variant.pass;
  if (reads_tangents(pass)) return tangent_registers(variant, schedule);
  const int block = schedule.block_n;
  const std::int64_t sums = (writes_dq_or_dk(pass) ? variant.head_size : 0) +
                            (sums_values(pass) ? value_slice(variant) : 0) +
                            (pass == Pass::dbias ? block : 0);
  const int products = needs_score_gradient(pass) ? 2 * block : block;
  // The ordered backward fits only because its factors take the products' registers.
  const int factors = pass == Pass::dkvq
                          ? 0
                          : (writes_dq_or_dk(pass) ? block : 0) + (sums_values(pass) ? block : 0);
  const int held = schedule.tile_in_registers != 0 ? resident_columns(variant) : 0;
  // Unless it is chained, a block's own P V takes the registers of its scores.
  if (variant.has_eight_bit_products())
    return static_cast<int>(sums * (1 + schedule.chained) + block) / 2 + block / 8 + held / 4;
  return static_cast<int>(sums * (pass == Pass::dqkv ? fused_strips(variant) : 1) + products) / 2 +
         (factors + held) / 4;
}

// For addresses, loop counters and a row's state.
constexpr int kOtherRegisters = 16;

int wanted_registers(const Variant& variant, const Schedule& schedule) {
  return matrix_registers(variant, schedule) + kOtherRegisters +
         feature_registers(variant, schedule);
}

// ptxas holds each single wgmma to this count, though warpgroups trade registers before it runs.
int registers_at_launch(int threads) { return 65536 / threads / 8 * 8; }

int registers_for_one_product(const Variant& variant, const Schedule& schedule) {
  constexpr int kBesideAccumulator = 30;
  const auto widest = std::max<std::int64_t>(
      {schedule.block_n, writes_dq_or_dk(variant.pass) ? variant.head_size : 0,
       sums_values(variant.pass) && !variant.has_eight_bit_products() ? value_slice(variant) : 0});
  return static_cast<int>(widest) / 2 + kBesideAccumulator;
}

}  // namespace

int feature_registers(const Variant& variant, const Schedule& schedule) {
  const bool direct_bias =
      variant.has_bias() && (!variant.has(Feature::staged_bias) || shares_tile(schedule));
  const int masks = int{variant.has(Feature::boolean_mask)} + int{variant.has(Feature::key_mask)};
  const bool has_mask_bits = has_summary(variant);
  const int direct_reads = int{direct_bias} + masks - int{has_mask_bits && masks > 0};
  // With 8-bit products, this only keeps the producer from taking those that two warpgroups need.
  const bool is_tight = variant.has_eight_bit_products() && consumer_groups(schedule) == 2;
  return (variant.has(Feature::dropout) || is_tight ? 16 : 0) +
         direct_reads * (8 + schedule.block_n / (variant.pass == Pass::dbias ? 1 : 4)) +
         (variant.bends_scores() && !variant.has_score_function() && writes_dq_or_dk(variant.pass)
              ? schedule.block_n / 2
              : 0);
}

bool has_summary(Variant variant) {
  variant.features = variant.features - kShapeClasses;
  return variant.is_summarised();
}

std::pair<int, int> register_shares(int groups, bool favours_producer) {
  if (groups == 2) return favours_producer ? std::pair(40, 232) : std::pair(24, 240);
  return {32, groups == 3 ? 160 : 112};
}

Resources resources_of(const Variant& variant, const Schedule& schedule) {
  if (shares_tile(schedule)) return wide_resources(variant, schedule);
  // A backward that wants so many registers spills if the producer takes its larger share.
  constexpr int kCrowded = 224;
  const int wanted = wanted_registers(variant, schedule);
  const bool is_crowded = needs_score_gradient(variant.pass) && wanted >= kCrowded;
  // Where consumers can spare some, a producer with more to keep track of gets them.
  const bool busy_producer = variant.has(Feature::ragged) || variant.is_sparse() ||
                             has_summary(variant) || variant.pass == Pass::dbias ||
                             variant.pass == Pass::dqkv || (variant.head_size > 128 && !is_crowded);
  const int groups = consumer_groups(schedule);
  const bool can_spare = wanted <= register_shares(groups, true).second;
  const auto [producer, consumer] = register_shares(groups, busy_producer && can_spare);
  const bool has_buffers = variant.pass != Pass::dbias &&
                           shared_bytes(variant, schedule, true) <= most_shared_bytes(kHopper);
  return {(1 + groups) * kernel::sm90::kGroupThreads, producer, consumer,
          shared_bytes(variant, schedule, has_buffers), has_buffers};
}

void define_pipeline(Config& config, const Schedule& schedule, const Resources& resources) {
  config.define("kTileStages", schedule.tile_stages);
  config.define("kChained", schedule.chained != 0);
  config.define("kProducerRegisters", resources.producer_registers);
  config.define("kConsumerRegisters", resources.consumer_registers);
  config.define("kEpilogueBuffers", resources.epilogue_buffers);
  config.define("kSharedBytes", resources.shared_bytes);
}

void check_resources(const Resources& resources, int least_registers, Reasons& reasons) {
  reasons.add_if(resources.shared_bytes > most_shared_bytes(kHopper),
                 "needs {} bytes of shared memory, and a block has {}", resources.shared_bytes,
                 most_shared_bytes(kHopper));
  reasons.add_if(least_registers > resources.consumer_registers,
                 "needs at least {} registers, and a thread has {}", least_registers,
                 resources.consumer_registers);
}

void check_schedule(const Variant& variant, const Schedule& schedule, Reasons& reasons) {
  if (shares_tile(schedule) && reads_tangents(variant.pass))
    return reasons.add_if(true, "needs a block_m of 128 or more for tangents");
  if (shares_tile(schedule)) return check_wide_schedule(variant, schedule, reasons);
  reasons.add_if(variant.is_wide() && needs_score_gradient(variant.pass),
                 "needs a block_m of 64 for sizes above 256");
  const Resources resources = resources_of(variant, schedule);
  check_resources(resources, matrix_registers(variant, schedule) + kOtherRegisters, reasons);
  check_eight_bit_schedule(variant, schedule, reasons);
  const int for_one = registers_for_one_product(variant, schedule);
  reasons.add_if(for_one > registers_at_launch(resources.threads),
                 "needs {} registers for one product, and a thread starts with {}", for_one,
                 registers_at_launch(resources.threads));
  reasons.add_if(variant.pass == Pass::dqkv &&
                     (schedule.block_m != 2 * kGroupRows || schedule.block_n != kGroupRows),
                 "needs a block_m of 128 and a block_n of 64 to fuse the backward");
  reasons.add_if(
      variant.pass == Pass::dkvq && (schedule.block_m != 2 * kGroupRows ||
                                     schedule.block_n != kernel::ordered_block(variant.head_size)),
      "needs a block_m of 128 and a block_n of {} to order the backward",
      kernel::ordered_block(variant.head_size));
  // With one stage, a warpgroup would wait for a block that it or one behind it must first release.
  const bool looks_ahead =
      variant.pass == Pass::dkvq || schedule.chained != 0 || schedule.ping_pong == 1;
  reasons.add_if((has_gradient_products(variant.pass) || variant.has_eight_bit_products() ||
                  variant.pass == Pass::jvp) &&
                     looks_ahead && schedule.stages < 2,
                 "needs two stages to chain products or take turns at them");
}

Schedule fitted(const Variant& variant, Schedule s) {
  if (shares_tile(s)) return fitted_wide(variant, s);
  const bool has_bytes = variant.has_eight_bit_products();
  const int least_block =
      variant.pass == Pass::dqkv || variant.pass == Pass::dkvq || has_bytes ? s.block_n : 16;
  const auto lacks_registers = [&] {
    const Resources resources = resources_of(variant, s);
    return wanted_registers(variant, s) > resources.consumer_registers ||
           registers_for_one_product(variant, s) > registers_at_launch(resources.threads);
  };
  while (lacks_registers() &&
         (lower(s.tile_in_registers, 0) || lower(s.block_m, 128, kGroupRows) ||
          (has_bytes && lower(s.chained, 0)) || lower(s.block_n, least_block, 16))) {
  }
  while (shared_bytes(variant, s, false) > most_shared_bytes(kHopper) &&
         (lower(s.stages, 2) || lower(s.tile_stages, 1) ||
          (variant.has(Feature::staged_bias) && lower(s.bias_stages, 1)) ||
          lower(s.block_n, least_block, 16))) {
  }
  return s;
}

}  // namespace attnjit::generator::hopper
