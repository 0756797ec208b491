// Runs a grid to its end.
#pragma once

#include <optional>
#include <vector>

#include "tools/emulator/extent.hpp"
#include "tools/emulator/machine.hpp"

namespace attnjit::emulator {

inline constexpr int kMultiprocessors = 4;

struct Kernel {
  // Decodes every statement. The module must outlive the kernel.
  Kernel(const Function& source, const Module& module);

  const Function& function;
  std::vector<Action> actions;
  std::size_t dynamic_shared_limit;
};

struct Launch {
  const Kernel& kernel;
  Extent grid;
  Extent block;
  std::size_t dynamic_shared_bytes;
  void** arguments;
  std::optional<Extent> cluster{};  // if an attribute gives one

  [[nodiscard]] bool has_clusters() const { return cluster || kernel.function.cluster; }
  [[nodiscard]] Extent cluster_extent() const {
    return cluster.value_or(kernel.function.cluster.value_or(Extent{1, 1, 1}));
  }
};

// How many clusters run at once: at least one, even if it has more blocks than there are
// multiprocessors. Throws Fault if the launch cannot have such clusters.
std::size_t resident_clusters(const Launch& launch);

// Throws Fault, with the block, the warp and the source line.
void run(const Launch& launch, const GlobalMemory& memory);

}  // namespace attnjit::emulator
