// Lengths are never baked into a kernel. They only choose among a few buckets.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <limits>

#include "generator/spec/variant.hpp"

namespace attnjit::generator {

// The greatest length of each bucket but the last. Buckets may have different schedules.
inline constexpr std::array<std::int64_t, 5> kBucketEnds{128, 256, 512, 1024, 4096};
inline constexpr std::int64_t kAnyLength = std::numeric_limits<std::int64_t>::max();

constexpr int bucket_count() { return kBucketEnds.size() + 1; }

constexpr std::int64_t shortest_in(int bucket) {
  return bucket == 0 ? 0 : kBucketEnds.at(bucket - 1) + 1;
}

constexpr std::int64_t longest_in(int bucket) {
  return bucket + 1 == bucket_count() ? kAnyLength : kBucketEnds.at(bucket);
}

// A longer call never has a lower bucket.
constexpr int length_bucket(std::int64_t queries, std::int64_t keys) {
  return static_cast<int>(
      std::lower_bound(kBucketEnds.begin(), kBucketEnds.end(), std::min(queries, keys)) -
      kBucketEnds.begin());
}

inline constexpr int kShortKeyStep = 32;
inline constexpr int kMostShortKeys = 256;

// A wider block leaves the registers for two warpgroups only, and is slower than several blocks.
inline constexpr int kMostSingleBlockKeys = 128;

// Of keys and of head sizes. With few queries, many small blocks then finish a fused backward
// sooner than a pipeline does, unless they must wait for a mask's bits, or are too few to share a
// multiprocessor.
inline constexpr int kMostTinySize = 64;

// Fewer queries may be decoding against a growing cache, which should not compile again and again.
inline constexpr int kFewestSteadyQueries = 32;

// The size of the one tile that holds all keys, or zero.
constexpr int short_key_bucket(std::int64_t queries, std::int64_t keys) {
  const bool is_short = keys <= kMostShortKeys && queries >= kFewestSteadyQueries;
  return is_short ? static_cast<int>(round_up(keys, kShortKeyStep)) : 0;
}

inline constexpr int kMostDecodedQueries = 64;

// Where all sequences are equally long, other families' splits are faster from here on.
inline constexpr int kMostEvenlyDecodedQueries = 32;

// Of a decoded sequence: its queries, each with all the heads of a GQA group.
inline constexpr int kFewRows = 64;

// Whether reading the keys takes longer than the arithmetic on them.
constexpr bool is_decoding(std::int64_t queries, std::int64_t keys) {
  constexpr int kKeysPerQuery = 8;
  return queries <= kMostDecodedQueries && keys >= kKeysPerQuery * (queries - 1);
}

// All that a call's lengths decide about its kernels.
struct LengthClass {
  int bucket;
  int short_keys;
  bool few_queries;  // set if they are as short as keys that take a single block
  bool decoding;

  auto operator<=>(const LengthClass&) const = default;  // NOLINT(modernize-use-nullptr)
};

}  // namespace attnjit::generator
