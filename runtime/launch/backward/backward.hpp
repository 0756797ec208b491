// The backward: a pass over the rows, a kernel for each side's gradients, then those of the bias,
// the sinks and the functions' tensors. What is here is the same for every family.
#pragma once

#include <span>

#include "runtime/launch/backward/backward_scratch.hpp"
#include "runtime/launch/launcher.hpp"
#include "templates/abi/helper_arguments.h"

namespace attnjit::runtime {

// Some passes of a backward or a double backward that has passed every check. Those before them
// must have run on the same workspace.
void enqueue_backward(const Plan& plan, const Problem& problem, const GradientViews& gradients,
                      const BackwardScratch& scratch, std::span<const generator::Pass> passes,
                      Queue queue);

// A fused kernel takes these too, and works the terms out itself.
kernel::RowTermsArguments row_terms_arguments(const BackwardWork& work);

}  // namespace attnjit::runtime
