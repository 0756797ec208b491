// Runs a grid to its end.
#pragma once

#include <array>
#include <vector>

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

using Extent = std::array<unsigned, 3>;

struct Launch {
  const Kernel& kernel;
  Extent grid;
  Extent block;
  std::size_t dynamic_shared_bytes;
  void** arguments;
};

// Throws Fault, with the block, the warp and the source line.
void run(const Launch& launch, const GlobalMemory& memory);

}  // namespace attnjit::emulator
