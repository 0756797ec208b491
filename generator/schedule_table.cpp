#include "generator/schedule_table.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "generator/hopper.hpp"

namespace attnjit::generator {
namespace {

// The greatest length of each bucket but the last.
constexpr std::array<std::int64_t, 2> kBucketEnds{128, 1024};

struct Entry {
  Pass pass;
  int widest;  // of the head and the values
  Schedule schedule;
  int first_bucket = 0;
  bool (*applies)(const Variant&) = [](const Variant&) { return true; };
};

bool is_unmasked(const Variant& variant) { return variant.mask == MaskKind::none; }
bool has_dropout(const Variant& variant) { return variant.dropout; }
bool is_plain(const Variant& variant) { return !variant.changes_scores(); }

// The fastest on an H100. The first entry that applies wins.
//
// More warpgroups hide more of the softmax, and two waste the fewest rows at a sequence's end and
// along a causal diagonal.
constexpr Schedule kFourGroups{.block_m = 256, .block_n = 64, .stages = 4, .tile_stages = 2};
constexpr std::array kTable{
    Entry{Pass::forward, 64, kFourGroups, 2},
    Entry{Pass::forward, 64, kFourGroups, 1, is_unmasked},
    Entry{Pass::forward, 64, {.stages = 4, .tile_in_registers = 1}},
    Entry{Pass::forward,
          128,
          {.block_m = 192, .block_n = 64, .stages = 3, .tile_stages = 2},
          2,
          is_unmasked},
    Entry{Pass::forward, 128, {.tile_in_registers = 1}},
    Entry{Pass::forward, 192, {}},
    Entry{Pass::forward, 256, {.block_n = 64}},
    Entry{Pass::dq,
          64,
          {.block_n = 64, .stages = 4, .tile_in_registers = 1, .ping_pong = 0, .chained = 1},
          0,
          has_dropout},
    Entry{Pass::dq, 64, {.block_m = 192, .block_n = 80, .stages = 4, .ping_pong = 2}, 2, is_plain},
    Entry{Pass::dq,
          64,
          {.stages = 3, .tile_in_registers = 1, .ping_pong = 2, .bias_stages = 3, .chained = 1}},
    Entry{Pass::dq, 128, {.ping_pong = 2, .chained = 1}},
    Entry{Pass::dq, 256, {.block_n = 64, .stages = 3, .chained = 1}},
    Entry{Pass::dkv,
          64,
          {.block_n = 64, .stages = 4, .tile_in_registers = 1, .ping_pong = 0, .chained = 1},
          0,
          has_dropout},
    Entry{Pass::dkv, 64, {.block_n = 96, .stages = 3, .bias_stages = 3, .chained = 1}, 2},
    Entry{Pass::dkv, 64, {.block_n = 64, .stages = 4, .tile_in_registers = 1, .chained = 1}},
    Entry{Pass::dkv, 256, {.block_n = 64, .stages = 4, .chained = 1}},
    Entry{Pass::dk, 256, {.block_n = 64, .stages = 3, .chained = 1}},
    Entry{Pass::dv, 256, {.block_n = 64, .stages = 3, .tile_in_registers = 1, .chained = 1}},
    Entry{Pass::dbias, 64, {.tile_stages = 2}},
    Entry{Pass::dbias, 256, {.block_n = 96}},
    Entry{Pass::dkeybias, 256, {.block_n = 64, .stages = 3, .ping_pong = 0}},
};

}  // namespace

int length_bucket(std::int64_t queries, std::int64_t keys) {
  const std::int64_t length = std::min(queries, keys);
  return static_cast<int>(std::lower_bound(kBucketEnds.begin(), kBucketEnds.end(), length) -
                          kBucketEnds.begin());
}

int bucket_count() { return kBucketEnds.size() + 1; }

Schedule shipped_schedule(const Variant& variant, int bucket) {
  for (const Entry& entry : kTable) {
    if (entry.pass == variant.pass &&
        std::max(variant.head_size, variant.value_size) <= entry.widest &&
        bucket >= entry.first_bucket && entry.applies(variant)) {
      return hopper::fitted(variant, entry.schedule);
    }
  }
  throw std::logic_error("the schedule table lacks a variant that its family accepts");
}

}  // namespace attnjit::generator
