// What a kernel of the pair family needs of a multiprocessor.
#pragma once

#include "generator/reasons.hpp"
#include "generator/schedule.hpp"
#include "generator/variant.hpp"

namespace attnjit::generator::pair {

// Of the bias's gradient, that one warp holds.
inline constexpr int kWarpColumns = 64;

struct Resources {
  int threads;
  int shared_bytes;
  bool output_patches;
  int blocks_per_multiprocessor;
};

Resources resources_of(const Variant& variant, const Schedule& schedule);

void judge_schedule(const Variant& variant, const Schedule& schedule, Reasons& reasons);

// Cuts a schedule down until it leaves room for the variant's sizes.
Schedule fitted(const Variant& variant, Schedule schedule);

}  // namespace attnjit::generator::pair
