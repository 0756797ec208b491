// The choices that change a kernel's speed and not its meaning. docs/tuning.md explains each.
#pragma once

#include <bit>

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
  int sliced = 0;
  int crossed = 0;
  int late_loads = 0;
  int entries = 1;
  int warp_entries = 1;
  int step_n = 32;
  int short_cut = 0;
  int long_block_n = 0;

  bool operator==(const Schedule&) const = default;
};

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
