// How the batch slices that share a bias are divided among the pair family's blocks, and what that
// takes of the workspace.
#pragma once

#include "runtime/launch/launcher.hpp"
#include "templates/abi/arguments.h"

namespace attnjit::runtime::pair {

// Whether some device would give the call to this family with a bias, and so needs what follows.
bool needs_workspace(const WorkspaceRequest& request);

// The start of the family's workspace, which is all that most launches need to know.
struct BiasCopy {
  BiasCopy(const WorkspaceRequest& request, Scratch& scratch);

  View view;  // absent unless the bias has rows that do not move as vectors
};

// Each is absent unless the call needs it.
struct PairWorkspace {
  PairWorkspace(const WorkspaceRequest& request, Scratch& scratch);

  BiasCopy bias_copy;
  View bias_parts;   // of its gradient; the groups are the batch splits
  View partial_dq;   // between the chunks of the keys
  View partial_dkv;  // between the fused backward's chunks of the queries
};

// Fills in the grid, and returns the blocks to launch.
std::int64_t schedule_batch_slices(kernel::MainloopArguments& mainloop,
                                   const generator::Kernel& kernel, const Shape& shape,
                                   const Device& device);

// The same tensor, with the batch slices as its groups.
View by_batch_slices(View view, const Shape& shape);

}  // namespace attnjit::runtime::pair
