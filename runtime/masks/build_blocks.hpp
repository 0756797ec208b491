#pragma once

#include "runtime/call/shape.hpp"

namespace attnjit::runtime {

// Where the function's `b` and `h` start.
struct FirstPlane {
  int batch = 0;
  int head = 0;
};

// Enqueues the kernel that writes a mask function's lists.
void build_lists(const FunctionViews& functions, const BlockViews& lists, const ScoreCounts& scores,
                 Sampling sampling, FirstPlane first, Stream stream);

}  // namespace attnjit::runtime
