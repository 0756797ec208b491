// What is worked out for each call: the grid and the kernel's arguments.
#pragma once

#include <cstdint>

#include "runtime/plan.hpp"
#include "runtime/problem.hpp"
#include "templates/arguments.h"

namespace attnjit::runtime {

kernel::Divisor divisor_of(std::int64_t value);

struct ForwardLaunch {
  kernel::ForwardArguments arguments;
  const LoadedKernel& loaded;
  unsigned blocks;

  // Both need the call's context to be current. The problem must have some output.
  ForwardLaunch(const Plan& plan, const Problem& problem);
  void enqueue(CUstream stream);
};

}  // namespace attnjit::runtime
