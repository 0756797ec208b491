// Every kernel that calls of one kind can need. It takes no device.
#pragma once

#include <vector>

#include "generator/spec/kernel.hpp"
#include "runtime/call/shape.hpp"

namespace attnjit::runtime {

struct NeededKernel {
  generator::Variant variant;  // of the forward, as a plan has it
  int bucket = 0;
  generator::Pass pass = generator::Pass::forward;
};

// Throws std::invalid_argument for bounds that are out of order.
void check_lengths(const LengthRange& lengths);

// Of that stage alone: at these lengths, with any batch size, any layout of the bias and any
// gradients. What a forced family declines is left out. Many are the same kernel.
std::vector<NeededKernel> kernels_like(const Shape& shape, const generator::Variant& variant,
                                       const generator::Overrides& overrides,
                                       const LengthRange& lengths, generator::Stage stage);

}  // namespace attnjit::runtime
