// The decode family's split-KV schedule, and the workspace that holds the splits' partial results.
#pragma once

#include "runtime/launch/launcher.hpp"
#include "templates/abi/decode_arguments.h"

namespace attnjit::runtime::decode {

// It is empty if no keys can be split.
struct SplitWorkspace {
  SplitWorkspace() = default;
  SplitWorkspace(const WorkspaceRequest& request, Scratch& scratch);

  View rows, slots;
  kernel::SplitMode split_mode = kernel::SplitMode::fixed_count;
  std::int64_t splits = 1;
  std::int64_t room = 1;
};

inline std::int64_t all_rows(const Shape& shape) {
  return shape.batch * shape.queries * shape.heads();
}

kernel::DecodeGrid grid_of(const generator::Kernel& kernel, const Problem& problem,
                           const Device& device, const SplitWorkspace& workspace);

}  // namespace attnjit::runtime::decode
