// Whether the device can reach a call's tensors.
#pragma once

#include <span>
#include <vector>

#include "runtime/call/view.hpp"
#include "runtime/cuda/driver.hpp"

namespace attnjit::runtime {

// On a GPU, refuses memory that is not the device's own: a kernel's fault on it would ruin the
// caller's whole context. On the emulator any host memory will do, and this registers exactly the
// tensors' bytes for as long as it lives, so that the emulator can check accesses against them.
class MemoryCheck {
 public:
  MemoryCheck(std::span<const View* const> views, CUdevice ordinal, CUstream stream);
  MemoryCheck(const MemoryCheck&) = delete;
  MemoryCheck& operator=(const MemoryCheck&) = delete;
  ~MemoryCheck();

 private:
  const Driver& driver_;
  std::vector<void*> registered_;
};

}  // namespace attnjit::runtime
