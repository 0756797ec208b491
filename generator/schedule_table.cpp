#include "generator/schedule_table.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>

namespace attnjit::generator {
namespace {

// The greatest length of each bucket but the last.
constexpr std::array<std::int64_t, 2> kBucketEnds{128, 1024};

struct Entry {
  int head_size;
  MaskKind mask;
  std::array<Schedule, kBucketEnds.size() + 1> by_bucket;
};

// More warpgroups hide more of the softmax, and two waste the fewest rows at a sequence's end and
// along a causal diagonal.
constexpr Schedule kTwoGroups{.query_in_registers = 1};
constexpr Schedule kTwoGroupsDeep{.stages = 4, .query_in_registers = 1};
constexpr Schedule kThreeGroups{.block_m = 192, .block_n = 64, .stages = 3, .query_stages = 2};
constexpr Schedule kFourGroups{.block_m = 256, .block_n = 64, .stages = 4, .query_stages = 2};
constexpr Schedule kWideHeads{.block_n = 64};

// The fastest on an H100, as `attnjit bench` ranks them.
constexpr std::array kTable{
    Entry{64, MaskKind::none, {kTwoGroupsDeep, kFourGroups, kFourGroups}},
    Entry{64, MaskKind::causal, {kTwoGroupsDeep, kTwoGroupsDeep, kFourGroups}},
    Entry{128, MaskKind::none, {kTwoGroups, kTwoGroups, kThreeGroups}},
    Entry{128, MaskKind::causal, {kTwoGroups, kTwoGroups, kTwoGroups}},
    Entry{256, MaskKind::none, {kWideHeads, kWideHeads, kWideHeads}},
    Entry{256, MaskKind::causal, {kWideHeads, kWideHeads, kWideHeads}},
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
    if (entry.head_size == variant.head_size && entry.mask == variant.mask) {
      return entry.by_bucket.at(bucket);
    }
  }
  throw std::logic_error("the schedule table lacks a variant that its family accepts");
}

std::vector<Variant> shipped_variants() {
  std::vector<Variant> variants;
  for (const Entry& entry : kTable) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      variants.push_back({kHopper, dtype, entry.head_size, entry.head_size, entry.mask});
    }
  }
  return variants;
}

}  // namespace attnjit::generator
