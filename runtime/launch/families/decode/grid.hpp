// The decode family's split-KV schedule, and the workspace that holds the splits' partial results.
#pragma once

#include "runtime/launch/tiles/split_kv.hpp"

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

kernel::DecodeGrid grid_of(const generator::Kernel& kernel, const Problem& problem,
                           const Device& device, const SplitWorkspace& workspace);

}  // namespace attnjit::runtime::decode
