// The Hopper family's default schedules.

#include <algorithm>
#include <array>
#include <stdexcept>

#include "generator/families/hopper/family.hpp"
#include "generator/families/hopper/tangents.hpp"
#include "generator/families/hopper/wide.hpp"
#include "generator/spec/buckets.hpp"

namespace attnjit::generator::hopper {
namespace {

struct Entry {
  Pass pass;
  int widest;  // of the head and the values
  Schedule schedule;
  int longer_than = 0;
  bool (*applies)(const Variant&) = [](const Variant&) { return true; };
};

bool is_unmasked(const Variant& variant) {
  return variant.band == BandKind::none && !has_summary(variant);
}
bool has_no_window(const Variant& variant) { return variant.band != BandKind::window; }
bool is_plain(const Variant& variant) {
  return is_unmasked(variant) && !variant.changes_scores() && !variant.has(Feature::dropout) &&
         !variant.is_sparse();
}
bool has_dropout(const Variant& variant) { return variant.has(Feature::dropout); }
bool is_unmasked_dropout(const Variant& variant) {
  return is_unmasked(variant) && variant.has(Feature::dropout);
}
bool cannot_join_sums(const Variant& variant) { return !variant.fits_dk_and_dv(); }
// With narrower heads, slices of the values repeat less, and have room for larger blocks.
bool should_not_slice(const Variant& variant) {
  return can_share_tile(variant) && gains_by_sharing(variant) &&
         std::min(variant.head_size, variant.value_size) > 384;
}
bool has_light_scores(const Variant& variant) {
  return gains_by_sharing(variant) && !variant.changes_scores() && !has_dropout(variant);
}
// Tiles of 128 such rows leave room only for small blocks.
bool crowds_blocks(const Variant& variant) {
  return has_light_scores(variant) && std::min(variant.head_size, variant.value_size) > 192;
}
bool bends_scores(const Variant& variant) { return variant.bends_scores(); }

// In the forward, more warpgroups hide more of the softmax, and two waste the fewest rows at a
// sequence's end and along a causal diagonal.
constexpr Schedule kThreeGroups{.block_m = 192, .block_n = 64, .stages = 3, .tile_stages = 2};
constexpr Schedule kFourGroups{.block_m = 256, .block_n = 64, .stages = 4, .tile_stages = 2};

constexpr Schedule chained(Schedule schedule) {
  schedule.chained = 1;
  return schedule;
}

constexpr Schedule kHeldTile =
    chained({.stages = 3, .tile_in_registers = 1, .ping_pong = 2, .bias_stages = 3});
constexpr Schedule kHeldTileSmallBlocks =
    chained({.block_n = 64, .stages = 4, .tile_in_registers = 1});

constexpr Schedule shared_tile(int block_n, int stages, int ping_pong) {
  return {.block_m = kGroupRows,
          .block_n = block_n,
          .stages = stages,
          .tile_in_registers = 1,
          .ping_pong = ping_pong};
}

// Where dropout's arithmetic takes longer than the products, turns gain nothing.
constexpr Schedule without_turns(Schedule schedule) {
  schedule.ping_pong = 0;
  return schedule;
}

// A taller tile would meet the blocks of several rows of the usual lists, or leave multiprocessors
// idle.
bool wants_short_tiles(const Variant& variant) {
  return variant.is_sparse() || variant.has(Feature::few_tiles);
}

// The fastest on an H100. The first entry that applies wins, and is then cut down to fit.
constexpr std::array kTable{
    Entry{Pass::forward, 64, without_turns(kFourGroups), 128, is_unmasked_dropout},
    Entry{Pass::forward, 64, kFourGroups, 1024, has_no_window},
    Entry{Pass::forward, 64, kFourGroups, 128, is_unmasked},
    Entry{Pass::forward, 64, {.stages = 4, .tile_in_registers = 1}},
    Entry{Pass::forward, 72, {.block_m = 256, .block_n = 64, .tile_stages = 2}, 128, is_unmasked},
    Entry{Pass::forward, 96, kThreeGroups, 1024, has_no_window},
    Entry{Pass::forward, 96, kThreeGroups, 128, is_unmasked},
    Entry{Pass::forward, 128, kThreeGroups, 1024, is_unmasked},
    Entry{Pass::forward, 128, {.tile_in_registers = 1}},
    Entry{Pass::forward, 160, {.block_n = 96, .tile_in_registers = 1}},
    Entry{Pass::forward, 192, {}},
    Entry{Pass::forward, 512, chained(shared_tile(32, 2, 1)), 0, should_not_slice},
    Entry{Pass::forward, 512, {.block_n = 64}},
    Entry{Pass::dq, 64, chained({.stages = 3}), 0, has_dropout},
    Entry{Pass::dq, 128, chained({}), 0, bends_scores},
    Entry{Pass::dq, 48, chained({.block_m = 192, .block_n = 80, .stages = 4, .ping_pong = 2}), 1024,
          is_plain},
    Entry{Pass::dq, 64, kHeldTile},
    Entry{Pass::dq, 80,
          chained({.block_n = 96, .stages = 3, .tile_in_registers = 1, .ping_pong = 2})},
    Entry{Pass::dq, 128, chained({.ping_pong = 2})},
    Entry{Pass::dq, 176, {.block_n = 64, .ping_pong = 0}},
    Entry{Pass::dq, 192, chained({.block_n = 96, .ping_pong = 2}), 0, has_light_scores},
    Entry{Pass::dq, 192, chained({.block_n = 80, .ping_pong = 2})},
    Entry{Pass::dq, 256, chained(shared_tile(64, 3, 0)), 0, crowds_blocks},
    Entry{Pass::dq, 256, chained({.block_n = 64})},
    Entry{Pass::dq, 512, shared_tile(32, 2, 1)},
    Entry{Pass::dkv, 192, chained(shared_tile(96, 3, 2)), 0, cannot_join_sums},
    Entry{Pass::dkv, 256, chained(shared_tile(64, 3, 2)), 0, cannot_join_sums},
    Entry{Pass::dkv, 64, without_turns(kHeldTileSmallBlocks), 0, has_dropout},
    Entry{Pass::dkv, 48, chained({.block_n = 96, .stages = 4, .tile_in_registers = 1}), 1024},
    Entry{Pass::dkv, 64, chained({.block_n = 96, .stages = 4, .bias_stages = 3}), 1024},
    Entry{Pass::dkv, 80, kHeldTileSmallBlocks},
    Entry{Pass::dkv, 256, chained({.block_n = 64, .stages = 4, .ping_pong = 2}), 0, is_plain},
    Entry{Pass::dkv, 256, chained({.block_n = 64, .stages = 4})},
    Entry{Pass::dkvq, 64, {.block_n = 128, .stages = 3}},
    Entry{Pass::dkvq, 128, {.block_n = 64}},
    Entry{Pass::dk, 256, chained({.block_n = 80})},
    Entry{Pass::dk, 512, shared_tile(32, 2, 1)},
    Entry{Pass::dv, 208, chained({.block_n = 64, .stages = 3, .tile_in_registers = 1})},
    Entry{Pass::dv, 256, chained({.block_n = 64, .stages = 3})},
    Entry{Pass::dv, 512, chained(shared_tile(32, 2, 1)), 0, should_not_slice},
    Entry{Pass::dv, 512, chained({.block_n = 64, .ping_pong = 2})},
    Entry{Pass::dqkv, 256, {.block_n = 64, .stages = 4, .tile_stages = 2, .ping_pong = 0}},
    Entry{Pass::dbias, 64, {.tile_stages = 2}},
    Entry{Pass::dbias, 256, {.block_n = 96}},
    Entry{Pass::dkeybias, 256, {.block_n = 64, .stages = 3, .ping_pong = 0}},
};

// A third warpgroup hides more than chaining does, but leaves no register for anything but a band.
Schedule eight_bit_schedule(const Variant& variant) {
  const bool has_room = variant.value_size <= 128 && !wants_short_tiles(variant) &&
                        !variant.all_features().has_any(kScoreChanges);
  Schedule schedule = fitted(variant, has_room ? Schedule{.block_m = 192, .stages = 4}
                                               : chained({.stages = 4, .tile_stages = 2}));
  schedule.ping_pong = schedule.chained != 0 ? 0 : 1;
  return schedule;
}

}  // namespace

Schedule default_schedule(const Variant& variant, int bucket) {
  if (variant.has_eight_bit_products()) return eight_bit_schedule(variant);
  if (reads_tangents(variant.pass))
    return on_block_bounds(variant, fitted(variant, tangent_schedule(variant)));
  if (variant.pass == Pass::forward && variant.short_keys > 0 &&
      variant.short_keys <= kMostSingleBlockKeys) {
    const bool is_short = variant.has(Feature::few_rows) || wants_short_tiles(variant);
    const Schedule single = fitted(variant, {.block_m = is_short ? 128 : 256,
                                             .block_n = variant.short_keys,
                                             .stages = is_short ? 4 : 2,
                                             .tile_stages = 3});
    if (single.block_n == variant.short_keys) return single;
  }
  // Fetching instructions is much of such a call's time, and each score's load adds to those.
  if (variant.pass == Pass::forward && variant.has(Feature::few_tiles) && variant.short_keys > 0 &&
      variant.has_bias() && !variant.has(Feature::staged_bias))
    return fitted(variant, {.block_n = 48, .stages = 4, .tile_in_registers = 1});
  for (const Entry& entry : kTable) {
    if (entry.pass == variant.pass &&
        std::max(variant.head_size, variant.value_size) <= entry.widest &&
        longest_in(bucket) > entry.longer_than && entry.applies(variant) &&
        (!wants_short_tiles(variant) || entry.schedule.block_m <= 2 * kGroupRows)) {
      return on_block_bounds(variant, fitted(variant, entry.schedule));
    }
  }
  throw std::logic_error("the default schedules lack a variant that its family accepts");
}

}  // namespace attnjit::generator::hopper
