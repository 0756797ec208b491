#include "generator/families/pair/resources.hpp"

#include <algorithm>

#include "generator/spec/occupancy.hpp"

namespace attnjit::generator::pair {
namespace {

using hopper::kGroupRows;
using kernel::kChunkKeys;
using kernel::pair::kMostStageKeys;

int groups_of(Pass pass, const Schedule& s) {
  return s.block_m / kGroupRows * slices_of(pass, s) / s.warp_entries;
}

int shared_bytes(const Variant& variant, const Schedule& s, bool epilogue_buffers) {
  const kernel::pair::Sizes sizes = sizes_of(variant, s, epilogue_buffers);
  return is_fused(variant.pass) ? fused_layout_of(sizes).bytes : layout_of(sizes).bytes;
}

bool fits(const Variant& variant, const Schedule& s, bool epilogue_buffers) {
  return shared_bytes(variant, s, epilogue_buffers) <= most_shared_bytes(kHopper);
}

// Those that hold matrices. An accumulator takes one for two columns, and an operand one for four.
int matrix_registers(const Variant& variant, const Schedule& s) {
  const Pass pass = variant.pass;
  const bool is_backward = needs_score_gradient(pass);
  const std::int64_t sums = (writes_dq_or_dk(pass) ? variant.head_size : 0) +
                            (sums_values(pass) ? variant.value_size : 0) +
                            (sums_bias(pass) ? kChunkKeys : 0);
  const std::int64_t held =
      round_up(variant.head_size, 16) + (is_backward ? round_up(variant.value_size, 16) : 0);
  const int step =
      (is_backward ? 2 : 1) * s.step_n / 2 + (pass == Pass::dkv ? 2 : 1) * s.step_n / 4;
  return s.warp_entries * static_cast<int>(sums / 2 + s.tile_in_registers * held / 4) + step;
}

}  // namespace

kernel::pair::Sizes sizes_of(const Variant& variant, const Schedule& s, bool epilogue_buffers) {
  return {.head_size = static_cast<int>(variant.head_size),
          .value_size = static_cast<int>(variant.value_size),
          .bias_halves = variant.has_bias() ? bytes_of(variant.bias_dtype()) / 2 : 0,
          .block_m = s.block_m,
          .block_n = s.block_n,
          .step_n = s.step_n,
          .slices = slices_of(variant.pass, s),
          .warp_slices = s.warp_entries,
          .stages = s.stages,
          .tile_stages = s.tile_stages,
          .key_rows = has_key_rows(variant.pass),
          .score_gradient = needs_score_gradient(variant.pass),
          .sums_bias = sums_bias(variant.pass),
          .short_cut = s.short_cut != 0,
          .epilogue_buffers = epilogue_buffers};
}

hopper::Resources resources_of(const Variant& variant, const Schedule& schedule) {
  if (is_fused(variant.pass)) {
    // The warpgroup for dQ gets the rest.
    constexpr int kOfProducer = 32;
    constexpr int kOfKeys = 216;
    return {kernel::pair::kFusedWarps * kWarpSize, kOfProducer, kOfKeys,
            shared_bytes(variant, schedule, true), true};
  }
  const int groups = groups_of(variant.pass, schedule);
  const auto [producer, consumer] = hopper::register_shares(groups, true);
  // Rows of one chunk are whole without a buffer.
  const bool has_buffers =
      (std::max(variant.head_size, variant.value_size) > 8 || sums_bias(variant.pass)) &&
      fits(variant, schedule, true);
  return {(1 + groups) * kernel::sm90::kGroupThreads, producer, consumer,
          shared_bytes(variant, schedule, has_buffers), has_buffers};
}

void check_schedule(const Variant& variant, const Schedule& s, Reasons& reasons) {
  const int groups = groups_of(variant.pass, s);
  reasons.add_if(s.entries % s.warp_entries != 0,
                 "needs entries that are a multiple of warp_entries");
  reasons.add_if(
      groups < 2 || groups > 4,
      "needs two to four warpgroups, each with 64 rows of warp_entries entries, found {}", groups);
  reasons.add_if(s.block_n % s.step_n != 0, "needs a block_n that is a multiple of step_n");
  reasons.add_if(sums_bias(variant.pass) && kChunkKeys % s.block_n != 0,
                 "needs a block_n that divides {}", kChunkKeys);
  reasons.add_if(s.entries * (has_key_rows(variant.pass) ? s.block_m : s.block_n) > kMostStageKeys,
                 "needs a stage of {} keys at most, over all its entries", kMostStageKeys);
  reasons.add_if(s.stages < 2, "needs two stages or more");
  reasons.add_if(s.short_cut != 0 && !has_short_cut(variant),
                 "takes the short cut only in bf16 without sinks, and in the backward not where a "
                 "key mask hides a bias");
  if (reasons.any()) return;
  const hopper::Resources resources = pair::resources_of(variant, s);
  hopper::check_resources(resources, matrix_registers(variant, s) + 16, reasons);
}

Schedule fitted(const Variant& variant, Schedule s) {
  const auto drop_entry = [&] {
    const int sets = s.entries / s.warp_entries;
    if (!lower(s.warp_entries, 1)) return false;
    s.entries -= sets;
    return true;
  };
  // Epilogue buffers are worth more than stages, and less than entries.
  while (!fits(variant, s, true) &&
         (lower(s.stages, 3) || lower(s.block_n, 64, s.block_n / 2) || lower(s.stages, 2))) {
  }
  // With one stage of tiles, the fused backward would wait for each slice's keys.
  if (is_fused(variant.pass)) return s;
  while (!fits(variant, s, false) && (drop_entry() || lower(s.tile_stages, 1))) {
  }
  return s;
}

}  // namespace attnjit::generator::pair
