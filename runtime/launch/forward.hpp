#pragma once

#include "runtime/launch/families/decode.hpp"
#include "runtime/launch/grid.hpp"
#include "runtime/launch/mainloop.hpp"
#include "runtime/plan/plan.hpp"

namespace attnjit::runtime {

// The forward's workspace.
struct ForwardScratch {
  ForwardScratch(const Shape& shape, void* workspace);

  GridWorkspace grid;
  View bias_copy;
  SplitWorkspace splits;
  std::size_t bytes;
};

// The forward's main kernel, ready to launch.
struct ForwardLaunch {
  // The problem must have rows. This enqueues the helpers that come first.
  ForwardLaunch(const LoadedKernel& kernel, const Problem& problem, const Device& device,
                const ForwardScratch& scratch, Queue& queue);

  void enqueue(Queue& queue) const;

  kernel::ForwardArguments arguments{};
  const LoadedKernel& loaded;
  std::int64_t blocks;
};

// For a problem that has rows, and has passed every check.
void enqueue_forward(const Plan& plan, const Problem& problem, const ForwardScratch& scratch,
                     CUstream stream);

}  // namespace attnjit::runtime
