// How a call of the pair form is shared out among the pair family's blocks, and what that takes of
// the workspace.
#pragma once

#include "runtime/call/shape.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/launch/scratch.hpp"
#include "runtime/plan/plan.hpp"
#include "templates/abi/arguments.h"

namespace attnjit::runtime {

// Whether some device would run the call on the pair family.
bool suits_pair_family(const Shape& shape);

// Room for a bias whose rows do not move as vectors; absent for any other.
View add_bias_copy(const Shape& shape, Scratch& scratch);

void copy_bias(const Shape& shape, const View& copy, const Device& device, Queue& queue);

// Room for the parts of the bias's gradient, on any device. Its groups are the batch splits.
View add_bias_parts(const Shape& shape, Scratch& scratch);

// Room for dQ between the chunks of the keys; absent if they are one.
View add_partial_dq(const Shape& shape, Scratch& scratch);

// Fills in the grid, and returns the blocks to launch.
std::int64_t schedule_batch_slices(kernel::MainloopArguments& mainloop,
                                   const generator::Kernel& kernel, const Shape& shape,
                                   const Device& device);

// The same tensor, with the batch slices as its groups.
View by_batch_slices(View view, const Shape& shape);

// Each group of the result is the sum of so many of the source's, from its own on.
void add_groups(const View& source, std::int64_t groups, const View& result, const Device& device,
                Queue& queue);

}  // namespace attnjit::runtime
