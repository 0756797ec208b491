// What a kernel of the Hopper family needs of a multiprocessor, and what it has.
#pragma once

#include <string>
#include <vector>

#include "generator/schedule.hpp"
#include "generator/variant.hpp"

namespace attnjit::generator::hopper {

// A TMA box is this wide, and as tall as a streamed block or as one warpgroup's resident rows.
inline constexpr int kBoxColumns = 64;
inline constexpr int kGroupRows = 64;

// Whether the pass sums a matrix as wide as the values: the output, or dV.
constexpr bool sums_values(Pass pass) { return pass == Pass::forward || writes_dv(pass); }

struct Resources {
  int threads;
  int producer_registers;  // per thread, once the warpgroups have traded
  int consumer_registers;
  int shared_bytes;
  bool output_patches;  // if there is room for them
};

Resources resources_of(const Variant& variant, const Schedule& schedule);

// Each reason continues a sentence whose subject is the schedule.
std::vector<std::string> reasons_to_decline(const Variant& variant, const Schedule& schedule);

// Cuts a schedule down until it leaves room for the variant's features.
Schedule fitted(const Variant& variant, Schedule schedule);

}  // namespace attnjit::generator::hopper
