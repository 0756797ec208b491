// How a call of the pair form is shared out among the pair family's blocks, and what that takes of
// the workspace.
#pragma once

#include "runtime/plan.hpp"
#include "runtime/scratch.hpp"
#include "runtime/shape.hpp"
#include "templates/arguments.h"

namespace attnjit::runtime {

// Whether some device would run the call on the pair family.
bool suits_pair_family(const Shape& shape);

// Room for a bias whose rows do not move as vectors; absent for any other.
View add_bias_copy(const Shape& shape, Scratch& scratch);

void copy_bias(const Shape& shape, const View& copy, const Device& device, CUstream stream);

// Room for the parts of the bias's gradient, on any device. Its groups are slices of the entries.
View add_bias_parts(const Shape& shape, Scratch& scratch);

// Fills in the grid, and returns the blocks to launch.
std::int64_t deal_entries(kernel::Pipeline& pipeline, const generator::Kernel& kernel,
                          const Shape& shape, const Device& device);

// Where the kernel writes its parts, and the launch that then adds up the first `slices` of them.
kernel::StridedView parts_view(const View& parts, const Shape& shape);
void add_parts(const View& parts, std::int64_t slices, const View& gradient, const Device& device,
               CUstream stream);

}  // namespace attnjit::runtime
