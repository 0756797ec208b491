// Lengths are never baked into a kernel. They only choose among a few buckets.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "generator/variant.hpp"

namespace attnjit::generator {

// The greatest length of each bucket but the last. Buckets may have different schedules.
inline constexpr std::array<std::int64_t, 2> kBucketEnds{128, 1024};

constexpr int bucket_count() { return kBucketEnds.size() + 1; }

// A longer call never has a lower bucket.
constexpr int length_bucket(std::int64_t queries, std::int64_t keys) {
  return static_cast<int>(
      std::lower_bound(kBucketEnds.begin(), kBucketEnds.end(), std::min(queries, keys)) -
      kBucketEnds.begin());
}

inline constexpr int kShortKeyStep = 32;
inline constexpr int kMostShortKeys = 256;

// The size of the one tile that holds all keys, or zero. A few queries may be decoding against a
// growing cache, which should not compile again and again.
constexpr int short_key_bucket(std::int64_t queries, std::int64_t keys) {
  constexpr int kFewestQueries = 32;
  const bool is_short = keys <= kMostShortKeys && queries >= kFewestQueries;
  return is_short ? static_cast<int>(round_up(keys, kShortKeyStep)) : 0;
}

}  // namespace attnjit::generator
