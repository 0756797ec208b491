// How a kernel of the decode family divides its work, and what it needs of a multiprocessor.
#pragma once

#include "generator/spec/occupancy.hpp"
#include "generator/spec/schedule.hpp"
#include "templates/decode/layout.h"

namespace attnjit::generator::decode {

inline constexpr int kWidestForFourWarps = 640;  // of heads and values

// Whether all sequences take the row-parallel loop.
bool is_row_parallel(const Variant& variant);

// Of the loop that the schedule's block_n and stages are for.
kernel::decode::Sizes sizes_of(const Variant& variant, const Schedule& schedule);

// The loop for long sequences must do with the shared memory that the other has. Its block_n is
// zero if the kernel has no such loop.
struct LongLoop {
  int block_n = 0;
  int stages = 0;
};

bool may_have_long_loop(const Variant& variant);
LongLoop long_loop(const Variant& variant, const Schedule& schedule);

BlockNeeds needs_of(const Variant& variant, const Schedule& schedule);

}  // namespace attnjit::generator::decode
