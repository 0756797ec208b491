// The inputs of a family's kernel, worked out for each call: their views and tensor maps.
#pragma once

#include "generator/select/kernel.hpp"
#include "runtime/call/problem.hpp"
#include "templates/abi/arguments.h"

namespace attnjit::runtime {

// What kernels read beside the problem's own tensors.
struct Sources {
  View grad_out{};
  View terms{};
  View bias_copy{};
};

// Describes the call and its tensors to this kernel. The problem must have rows or keys.
void describe_inputs(kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                     const Problem& problem, const Sources& sources = {});

// For the fused backward, which streams the output beside its gradient.
void describe_output(kernel::MappedTensor& out, const generator::Kernel& kernel,
                     const Problem& problem);

}  // namespace attnjit::runtime
