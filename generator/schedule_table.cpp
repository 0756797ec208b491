#include "generator/schedule_table.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string_view>

namespace attnjit::generator {
namespace {

// The most keys of each bucket but the last.
constexpr std::array<std::int64_t, 2> kBucketEnds{1024, 8192};

struct Entry {
  int head_size;
  MaskKind mask;
  std::array<std::string_view, kBucketEnds.size() + 1> by_bucket;  // changes to Schedule{}
};

constexpr std::array kTable{
    Entry{64, MaskKind::none, {"", "block_m=192,stages=3", "block_m=192,stages=3"}},
    Entry{64, MaskKind::causal, {"", "block_m=192,stages=3", "block_m=192,stages=3"}},
    Entry{128, MaskKind::none, {"", "", ""}},
    Entry{128, MaskKind::causal, {"", "", ""}},
    Entry{256, MaskKind::none, {"block_n=64", "block_n=64", "block_n=64"}},
    Entry{256, MaskKind::causal, {"block_n=64", "block_n=64", "block_n=64"}},
};

}  // namespace

int length_bucket(std::int64_t keys) {
  return static_cast<int>(std::lower_bound(kBucketEnds.begin(), kBucketEnds.end(), keys) -
                          kBucketEnds.begin());
}

int bucket_count() { return kBucketEnds.size() + 1; }

Schedule shipped_schedule(const Variant& variant, int bucket) {
  for (const Entry& entry : kTable) {
    if (entry.head_size == variant.head_size && entry.mask == variant.mask) {
      return with_overrides({}, entry.by_bucket.at(bucket));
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
