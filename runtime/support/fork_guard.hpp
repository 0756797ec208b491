#pragma once

namespace attnjit::runtime {

// While one lives, a fork on another thread waits. A child then inherits no lock, of ours or of
// NVRTC's, whose holder it lacks. Its thread must not wait for another thread to make one.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

}  // namespace attnjit::runtime
