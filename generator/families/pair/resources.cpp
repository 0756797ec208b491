#include "generator/families/pair/resources.hpp"

#include <algorithm>

#include "generator/spec/occupancy.hpp"
#include "templates/abi/arguments.h"

namespace attnjit::generator::pair {
namespace {

using hopper::kBarrierBytes;
using hopper::kGroupRows;
using kernel::kChunkKeys;

constexpr int kGroupWarps = hopper::kGroupThreads / kWarpSize;

int groups_of(const Schedule& s) { return s.block_m / kGroupRows * s.entries / s.warp_entries; }

int narrow_tile_bytes(int rows, std::int64_t halves) {
  return rows * static_cast<int>(round_up(2 * halves, kernel::narrow_row_bytes(halves)));
}

int bias_bytes(const Variant& variant, const Schedule& s, int columns) {
  const std::int64_t halves = !variant.has_bias() ? 0 : bytes_of(variant.bias_dtype()) / 2;
  return has_key_rows(variant.pass) ? narrow_tile_bytes(columns, halves * s.block_m)
                                    : narrow_tile_bytes(s.block_m, halves * columns);
}

// As templates/pair/storage.cuh lays it out, without the output patches.
int needed_bytes(const Variant& variant, const Schedule& s) {
  constexpr int kFlagBytes = 144;
  const int factors = s.short_cut != 0 ? 32 : 0;
  const bool is_backward = needs_score_gradient(variant.pass);
  const bool sums_bias = variant.pass == Pass::dqbias;
  const auto stage = [&](int rows, bool of_keys, int bias) {
    const int addend = factors + int{sizeof(float)};
    const int terms = is_backward ? factors + int{sizeof(kernel::RowTerms)} : 0;
    const int entry = narrow_tile_bytes(rows, variant.head_size) +
                      narrow_tile_bytes(rows, of_keys || is_backward ? variant.value_size : 0) +
                      rows * (of_keys ? addend : terms);
    return static_cast<int>(round_up(s.entries * entry + bias, 1024)) + kBarrierBytes;
  };
  const bool key_rows = has_key_rows(variant.pass);
  return s.tile_stages * stage(s.block_m, key_rows, 0) +
         s.stages * stage(s.block_n, !key_rows, sums_bias ? 0 : bias_bytes(variant, s, s.block_n)) +
         (sums_bias ? bias_bytes(variant, s, kChunkKeys) + kBarrierBytes : 0) +
         (is_backward && !key_rows ? s.step_n * factors : 0) +
         (!is_backward && s.short_cut != 0 ? narrow_tile_bytes(16, variant.value_size) : 0) +
         kFlagBytes;
}

// Those that hold matrices. An accumulator takes one for two columns, and an operand one for four.
int matrix_registers(const Variant& variant, const Schedule& s) {
  const Pass pass = variant.pass;
  const bool is_backward = needs_score_gradient(pass);
  const std::int64_t sums = (writes_dq_or_dk(pass) ? variant.head_size : 0) +
                            (sums_values(pass) ? variant.value_size : 0) +
                            (pass == Pass::dqbias ? kChunkKeys : 0);
  const std::int64_t held =
      round_up(variant.head_size, 16) + (is_backward ? round_up(variant.value_size, 16) : 0);
  const int step =
      (is_backward ? 2 : 1) * s.step_n / 2 + (pass == Pass::dkv ? 2 : 1) * s.step_n / 4;
  return s.warp_entries * static_cast<int>(sums / 2 + s.tile_in_registers * held / 4) + step;
}

}  // namespace

hopper::Resources resources_of(const Variant& variant, const Schedule& schedule) {
  const int groups = groups_of(schedule);
  const auto [producer, consumer] = hopper::register_shares(groups, true);
  const int needed = needed_bytes(variant, schedule);
  const int patches = patch_bytes(groups * kGroupWarps);
  // Rows of one chunk are whole without a patch.
  const bool has_patches =
      (std::max(variant.head_size, variant.value_size) > 8 || variant.pass == Pass::dqbias) &&
      needed + patches <= most_shared_bytes(kHopper);
  return {(1 + groups) * kGroupWarps * kWarpSize, producer, consumer,
          needed + (has_patches ? patches : 0), has_patches};
}

void check_schedule(const Variant& variant, const Schedule& s, Reasons& reasons) {
  constexpr int kMostKeys = 1024;
  reasons.add_if(s.entries % s.warp_entries != 0,
                 "needs entries that are a multiple of warp_entries");
  reasons.add_if(
      groups_of(s) < 2 || groups_of(s) > 4,
      "needs two to four warpgroups, each with 64 rows of warp_entries entries, found {}",
      groups_of(s));
  reasons.add_if(s.block_n % s.step_n != 0, "needs a block_n that is a multiple of step_n");
  reasons.add_if(variant.pass == Pass::dqbias && kChunkKeys % s.block_n != 0,
                 "needs a block_n that divides {}", kChunkKeys);
  reasons.add_if(s.entries * (has_key_rows(variant.pass) ? s.block_m : s.block_n) > kMostKeys,
                 "needs a stage of {} keys at most, over all its entries", kMostKeys);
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
  const auto lacks_room = [&](int more) {
    return needed_bytes(variant, s) + more > most_shared_bytes(kHopper);
  };
  // Output patches are worth more than stages, and less than entries.
  while (lacks_room(patch_bytes(groups_of(s) * kGroupWarps)) &&
         (lower(s.stages, 3) || lower(s.block_n, 64, s.block_n / 2) || lower(s.stages, 2))) {
  }
  while (lacks_room(0) && (drop_entry() || lower(s.tile_stages, 1))) {
  }
  return s;
}

}  // namespace attnjit::generator::pair
