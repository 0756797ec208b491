// Whether the device can reach a call's tensors.
#pragma once

#include <array>

#include "runtime/driver.hpp"
#include "runtime/problem.hpp"

namespace attnjit::runtime {

// On a GPU, refuses memory that is not the device's own: a kernel's fault on it would ruin the
// caller's whole context. On the emulator any host memory will do, and this registers exactly the
// tensors' bytes for as long as it lives, so that the emulator can check accesses against them.
class MemoryCheck {
 public:
  MemoryCheck(const Problem& problem, CUdevice ordinal, CUstream stream);
  MemoryCheck(const MemoryCheck&) = delete;
  MemoryCheck& operator=(const MemoryCheck&) = delete;
  ~MemoryCheck();

 private:
  const Driver& driver_;
  std::array<void*, 5> registered_{};
};

}  // namespace attnjit::runtime
