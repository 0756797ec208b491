// From a variant to a kernel: its family, its schedule and its source.
#pragma once

#include <string>
#include <string_view>

#include "generator/spec/schedule.hpp"
#include "generator/spec/variant.hpp"

namespace attnjit::generator {

struct Kernel {
  Variant variant;
  std::string_view family;
  Schedule schedule{};  // helpers have none
  std::string_view schedule_source = "default";
  std::string entry_point;
  int threads = 0;
  int shared_bytes = 0;
  int blocks_per_multiprocessor = 1;
  std::int64_t partial_sum_bytes = 0;  // of workspace, for each block
  bool uses_tensor_maps = false;
  std::int64_t value_slice = 0;  // if not zero, a launch computes only so many of the columns
  std::string source{};

  [[nodiscard]] std::string schedule_text() const;
};

// A caller's overrides. Empty text leaves the choice to the generator.
struct Overrides {
  std::string_view family;
  std::string_view schedule;
};

struct Family;

struct Choice {
  const Family& family;
  Schedule schedule;
};

// The default, with the overrides. Throws std::invalid_argument, with every reason, when no family
// can serve the variant or the overrides do not fit.
Choice choose_schedule(const Variant& variant, int bucket, const Overrides& overrides);

// Likewise.
Kernel generate(const Variant& variant, int bucket, const Overrides& overrides);

}  // namespace attnjit::generator
