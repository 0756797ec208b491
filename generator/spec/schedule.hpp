// The choices that change a kernel's speed and not its meaning. docs/tuning.md explains each.
#pragma once

#include <bit>
#include <string>
#include <string_view>
#include <vector>

#include "generator/spec/variant.hpp"

namespace attnjit::generator {

struct Schedule {
  int block_m = 128;
  int block_n = 128;
  int stages = 2;
  int tile_stages = 1;
  int tile_in_registers = 0;
  int ping_pong = 1;
  int conditional_rescale = 1;
  int polynomial_exp2 = 0;
  int bias_stages = 2;
  int chained = 0;
  int strips = 1;
  int span = 1;
  int paired = 0;
  int late_loads = 0;
  int entries = 1;
  int warp_entries = 1;
  int step_n = 32;
  int short_cut = 0;

  bool operator==(const Schedule&) const = default;
};

// "block_m=128,block_n=128,...", with every field that the family has for the pass. For passes but
// the forward, each is preceded by the pass's name, as in "dq.block_m=128".
std::string to_text(const Schedule& schedule, std::string_view family, Pass pass);

// Sets the fields that `text` names for this pass. Throws std::invalid_argument for an unknown
// field or a value out of its range, whichever pass it is for.
Schedule with_overrides(Schedule schedule, std::string_view family, Pass pass,
                        std::string_view text);

// Whether `text` sets a field of this pass.
bool names_pass(std::string_view text, Pass pass);

bool is_in_range(const Schedule& schedule, std::string_view family, Pass pass);

// Each has one field moved to a value nearby. They need not fit the variant.
std::vector<Schedule> single_changes(const Schedule& schedule, std::string_view family,
                                     const Variant& variant);

// Under a sparse mask, a kernel's blocks should not straddle the caller's, whose width is a power
// of two as a rule.
inline Schedule on_block_bounds(const Variant& variant, Schedule schedule) {
  if (variant.is_sparse())
    schedule.block_n = static_cast<int>(std::bit_floor(static_cast<unsigned>(schedule.block_n)));
  return schedule;
}

// Lowers a field by a step, unless it is at its least.
constexpr bool lower(int& field, int least, int step = 1) {
  if (field <= least) return false;
  field -= step;
  return true;
}

}  // namespace attnjit::generator
