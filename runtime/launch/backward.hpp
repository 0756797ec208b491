#pragma once

#include <span>

#include "runtime/call/problem.hpp"
#include "runtime/plan/plan.hpp"

namespace attnjit::runtime {

// Some passes of a backward that has passed every check. Those before them must have run on the
// same workspace.
void enqueue_backward(const Plan& plan, const Problem& problem, const GradientViews& gradients,
                      void* workspace, std::span<const generator::Pass> passes, CUstream stream);

}  // namespace attnjit::runtime
