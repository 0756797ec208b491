// The portable family's default schedules. From sm_80 to sm_89 and on sm_120, the usual 16-bit
// kernels start from FlashAttention's tiles. All others are the fastest on an H100. Both are cut
// down to fit.

#include <algorithm>
#include <array>
#include <optional>

#include "generator/families/portable/family.hpp"
#include "generator/families/portable/tangents.hpp"
#include "generator/spec/occupancy.hpp"

namespace attnjit::generator::portable {
namespace {

// Two strips halve a warp's reads of shared memory, which otherwise limit it. Two blocks of four
// warps fall out of step and fill each other's gaps, as one of eight does not.
constexpr Schedule kTwoStrips{.block_m = 128, .block_n = 64, .strips = 2};
constexpr Schedule kFewRows{.block_m = 64, .block_n = 64};

Schedule fused_schedule(const Variant& variant) {
  const int keys = variant.short_keys;
  // So few queries leave a pipeline little to overlap. More blocks on a multiprocessor hide more.
  if (variant.has(Feature::few_rows)) return {.block_m = keys, .block_n = keys, .stages = 1};
  return {.block_m = keys, .block_n = keys > 32 ? 64 : 32, .strips = keys > 128 ? 2 : 1};
}

Schedule wide_schedule(const Variant& variant) {
  return {.block_m = 128,
          .block_n = 128,
          .stages = 3,
          .strips = 2,
          .span = 4,
          .paired = can_pair(variant) ? 1 : 0};
}

Schedule float_schedule(const Variant& variant, std::int64_t widest) {
  const bool has_room = widest <= (variant.pass == Pass::dkv ? 32 : 80);
  return {.block_m = 128, .block_n = 32, .strips = has_room ? 2 : 1};
}

Schedule half_schedule(const Variant& variant, std::int64_t widest) {
  if (widest > 128) {
    return {
        .block_m = 128, .block_n = needs_score_gradient(variant.pass) ? 32 : 64, .late_loads = 1};
  }
  if (variant.pass == Pass::dkv) {
    if (!can_pair(variant)) return widest > 64 ? kFewRows : kTwoStrips;
    return {.block_m = 64,
            .block_n = 64,
            .tile_in_registers = widest <= 64 ? 1 : 0,
            .strips = 2,
            .paired = 1};
  }
  if (widest > 64) {
    Schedule schedule = kTwoStrips;
    schedule.late_loads = variant.pass == Pass::dq ? 1 : 0;
    return schedule;
  }
  if (variant.pass == Pass::forward) return {.block_m = 128, .block_n = 96, .strips = 2};
  return {.block_m = 128, .block_n = 32, .tile_in_registers = 1, .strips = 2};
}

// In FlashAttention's order, whichever side is resident.
struct FlashTile {
  int queries;
  int keys;
  int warps = 4;
};

// FlashAttention-2's, and for the forward on sm_120 FlashAttention-4's.
struct FlashTiles {
  int widest;
  FlashTile sm80, sm86, sm86_causal, sm120, sm120_causal;
  FlashTile sm80_backward, other_backward;  // both have eight warps
};

constexpr std::array<FlashTiles, 6> kFlashTiles{{
    {32, {128, 128}, {128, 128}, {128, 128}, {128, 64}, {64, 128}, {128, 128}, {128, 128}},
    {64, {128, 128}, {128, 128}, {128, 128}, {128, 64}, {64, 128}, {128, 128}, {64, 128}},
    {96, {128, 64}, {128, 64}, {64, 64}, {64, 64}, {64, 64}, {64, 128}, {64, 128}},
    {128, {128, 64}, {128, 32}, {64, 64}, {64, 64}, {64, 64}, {64, 128}, {64, 64}},
    {192, {128, 64, 8}, {128, 64, 8}, {128, 64, 8}, {64, 64}, {64, 64}, {64, 64}, {64, 64}},
    {256, {128, 64, 8}, {64, 64}, {64, 64}, {64, 64}, {64, 64}, {64, 64}, {64, 32}},
}};

bool has_flash_tiles(Architecture architecture) {
  return architecture.capability / 10 == 8 || architecture.capability / 10 == 12;
}

// Its backward is fused, and holds keys as our dkv does. Our other gradients sum one matrix, as a
// forward does, and take the forward's tiles.
Schedule published_schedule(const Variant& variant, std::int64_t widest) {
  const FlashTiles& tiles = *std::find_if(kFlashTiles.begin(), kFlashTiles.end() - 1,
                                          [&](const auto& row) { return widest <= row.widest; });
  const bool is_like_sm80 = most_shared_bytes(variant.architecture) == most_shared_bytes({80});
  if (variant.pass == Pass::dkv) {
    const FlashTile tile = is_like_sm80 ? tiles.sm80_backward : tiles.other_backward;
    if (!can_pair(variant)) return {.block_m = tile.keys, .block_n = tile.queries};
    return {.block_m = tile.keys,
            .block_n = tile.queries,
            .strips = tile.keys > 64 ? 2 : 1,
            .paired = 1};
  }
  const bool is_causal = variant.band != BandKind::none;
  FlashTile tile = is_causal ? tiles.sm86_causal : tiles.sm86;
  if (is_like_sm80) tile = tiles.sm80;
  if (variant.architecture.capability >= 120) tile = is_causal ? tiles.sm120_causal : tiles.sm120;
  return {.block_m = tile.queries,
          .block_n = tile.keys,
          .tile_in_registers = widest <= 64 && needs_score_gradient(variant.pass) ? 1 : 0,
          .strips = tile.queries / kStripRows / tile.warps,
          .late_loads = widest > 128 ? 1 : 0};
}

// With the widest block at which a multiprocessor holds so many blocks of the grid.
std::optional<Schedule> narrowed(const Variant& variant, Schedule s, int blocks) {
  // A gradient has two products of a block in registers, and more columns than this spill.
  if (needs_score_gradient(variant.pass))
    s.block_n = std::min(s.block_n, 64 / s.strips << s.paired);
  for (; s.block_n >= 16 << s.paired; s.block_n /= 2) {
    if (fitted(variant, s) == s && resources_of(variant, s).blocks_per_multiprocessor >= blocks)
      return s;
  }
  return std::nullopt;
}

// FlashAttention has one buffer of K and one of V, where we have two stages of both. So the block
// gives way first, which keeps its tile and its warps on each multiprocessor.
Schedule flash_schedule(const Variant& variant, std::int64_t widest) {
  Schedule s = published_schedule(variant, widest);
  if (widest <= 128 && variant.pass != Pass::dkv) {
    if (const auto twice = narrowed(variant, s, 2)) return *twice;
    s.strips = 1;  // a block that is alone needs the warps of two
  }
  return narrowed(variant, s, 1).value_or(s);
}

Schedule preferred_schedule(const Variant& variant, int bucket) {
  if (variant.pass == Pass::dqkv) return fused_schedule(variant);
  if (reads_tangents(variant.pass)) return tangent_schedule(variant);
  if (!uses_tensor_cores(variant))
    return {.block_m = 64, .block_n = 32, .span = variant.is_wide() ? 4 : 1};
  if (variant.pass == Pass::dtensor) {
    return variant.is_wide() || variant.dtype == DType::f32
               ? Schedule{.block_m = 64, .block_n = 32}
               : Schedule{.block_m = 64, .block_n = 64, .stages = 3};
  }
  if (variant.pass == Pass::dbias || variant.pass == Pass::dkeybias) return kFewRows;
  if (variant.is_wide()) return wide_schedule(variant);
  if (bucket == 0) return kFewRows;
  const std::int64_t widest = std::max(variant.head_size, variant.value_size);
  if (variant.dtype == DType::f32) return float_schedule(variant, widest);
  return has_flash_tiles(variant.architecture) ? flash_schedule(variant, widest)
                                               : half_schedule(variant, widest);
}

Schedule usual_schedule(const Variant& variant, int bucket) {
  return on_block_bounds(variant, fitted(variant, preferred_schedule(variant, bucket)));
}

// A dkv beyond size 128. Where slices would leave warps idle, pairs are faster.
Schedule joined_schedule(const Variant& variant) {
  const bool pairs = can_pair(variant) && variant.head_size < 256;
  return {.block_m = 64, .block_n = 64, .paired = 1, .sliced = pairs ? 0 : 1, .late_loads = 1};
}

Schedule crossed_if_possible(const Variant& variant, const Schedule& plain) {
  Schedule crossed = plain;
  crossed.crossed = 1;
  return crosses(variant, crossed) ? crossed : plain;
}

}  // namespace

bool joins_wide_sums(const Variant& variant) {
  if (variant.fits_dk_and_dv() || has_flash_tiles(variant.architecture) || !can_slice(variant))
    return false;
  Reasons against;
  check_schedule(variant, joined_schedule(variant), against);
  return !against.any();
}

Schedule default_schedule(const Variant& variant, int bucket) {
  if (joins_wide_sums(variant)) return crossed_if_possible(variant, joined_schedule(variant));
  if (variant.pass == Pass::dq && bucket > 0 && joins_wide_sums(variant.for_pass(Pass::dkv)))
    return crossed_if_possible(variant, usual_schedule(variant, bucket));
  if (variant.has_eight_bit_products()) return fitted(variant, {.tile_in_registers = 1});
  if (variant.pass == Pass::forward && variant.short_keys > 0 && uses_tensor_cores(variant)) {
    const Schedule single =
        fitted(variant, {.block_m = 64, .block_n = variant.short_keys, .stages = 1});
    if (single.block_n == variant.short_keys) return single;
  }
  return usual_schedule(variant, bucket);
}

}  // namespace attnjit::generator::portable
