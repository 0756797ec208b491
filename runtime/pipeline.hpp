// The inputs of a family's kernel, worked out for each call: their views and tensor maps.
#pragma once

#include "generator/kernel.hpp"
#include "runtime/problem.hpp"
#include "templates/arguments.h"

namespace attnjit::runtime {

// What only the backward has.
struct GradientSources {
  View grad_out;
  View terms;
};

// Describes the call and its tensors to this kernel. The problem must have rows or keys.
void describe_inputs(kernel::Pipeline& pipeline, const generator::Kernel& kernel,
                     const Problem& problem, const GradientSources& gradient = {});

// For the fused backward, which streams the output beside its gradient.
void describe_output(kernel::MappedTensor& out, const generator::Kernel& kernel,
                     const Problem& problem);

}  // namespace attnjit::runtime
