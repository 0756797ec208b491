// A call on device copies of host tensors, whose passes can run with any of their kernels.
#pragma once

#include "runtime/call/problem.hpp"
#include "runtime/plan/passes.hpp"
#include "runtime/plan/plan.hpp"
#include "runtime/reference/staged_call.hpp"

namespace attnjit::runtime {

class Trial {
 public:
  // `usual` has the kernels of all but the pass that is tried. Its variant must suit the inputs.
  Trial(const reference::Inputs& inputs, bool wants_keep, const Plan& usual, const Passes& passes);

  // One pass, on what the passes before it have left.
  void enqueue(generator::Pass pass, const Plan& plan) const;

  // Every pass, into outputs that start as NaN.
  void run(generator::Pass tried, const Plan& plan);

  const reference::Tensors& outputs() { return staged_.outputs(); }

 private:
  reference::StagedCall staged_;
  const Plan& usual_;
  Passes passes_;
  Shape shape_;
  Problem problem_;
  std::optional<GradientViews> gradients_;
};

// Describes the first row in which two results of one call differ by more than their roundings can
// explain; empty if there is none.
std::string first_difference(const reference::Tensors& found, const reference::Tensors& expected,
                             double rounding);

}  // namespace attnjit::runtime
