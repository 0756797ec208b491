// A generated kernel, and what a launch must know of it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "generator/spec/schedule_field.hpp"
#include "generator/spec/variant.hpp"

namespace attnjit::generator {

struct Kernel {
  Variant variant;
  std::string_view family{};
  Schedule schedule{};  // helpers have none
  ScheduleFields schedule_fields{};
  std::string_view schedule_source = "default";
  std::string entry_point;
  int threads = 0;
  int shared_bytes = 0;
  int blocks_per_multiprocessor = 1;
  int cluster_blocks = 1;  // these share their tiles, so a launcher counts them as one block
  std::int64_t partial_sum_bytes = 0;  // of workspace, for each block
  std::int64_t value_slice = 0;        // if not zero, a launch computes only so many of the columns
  bool may_split = false;              // its tiles, where they are few
  // Whether its own code waits for the kernel before it. Otherwise its entry point does.
  bool waits_by_itself = false;
  std::string source{};

  [[nodiscard]] std::string schedule_text() const {
    return to_text(schedule, schedule_fields, variant.pass);
  }
};

// A caller's overrides. Empty text leaves the choice to the generator.
struct Overrides {
  std::string_view family;
  std::string_view schedule;
};

}  // namespace attnjit::generator
