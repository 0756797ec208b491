#pragma once

#include "runtime/pipeline.hpp"
#include "runtime/plan.hpp"

namespace attnjit::runtime {

// The forward's main kernel, ready to launch.
struct ForwardLaunch {
  // The problem must have rows. For a ragged batch, this enqueues the listing of its tiles.
  ForwardLaunch(const LoadedKernel& kernel, const Problem& problem, const Device& device,
                void* workspace = nullptr, CUstream stream = nullptr);

  void enqueue(CUstream stream) const;

  kernel::ForwardArguments arguments{};
  const LoadedKernel& loaded;
  std::int64_t blocks;
};

}  // namespace attnjit::runtime
