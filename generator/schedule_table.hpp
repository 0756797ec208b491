// The shipped schedules.
#pragma once

#include <cstdint>

#include "generator/schedule.hpp"
#include "generator/variant.hpp"

namespace attnjit::generator {

// Lengths are never baked into a kernel. They only choose one of a few buckets, which may have
// different schedules. A longer call never has a lower bucket.
int length_bucket(std::int64_t queries, std::int64_t keys);
int bucket_count();

// For a variant that its family accepts.
Schedule shipped_schedule(const Variant& variant, int bucket);

}  // namespace attnjit::generator
