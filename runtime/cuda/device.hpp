// Devices, and the context that a call runs in.
#pragma once

#include <optional>
#include <string>

#include "generator/spec/variant.hpp"
#include "runtime/cuda/driver.hpp"

namespace attnjit::runtime {

struct Device {
  CUdevice ordinal = 0;
  std::string name;
  generator::Architecture architecture;
  int multiprocessors = 0;
};

const Device& device(CUdevice ordinal);

// That of the current context, or else the first. It creates no context.
CUdevice current_device();

// The device whose memory this is, if the driver knows the address.
std::optional<CUdevice> device_holding(const void* pointer);

// Makes a call's context current, and restores the caller's afterwards. That is the stream's own
// context. The default streams have none, so they take the current context if it is on the device
// that holds `data`, and otherwise that device's primary context.
class ContextScope {
 public:
  explicit ContextScope(CUstream stream = nullptr, const void* data = nullptr);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

  [[nodiscard]] CUdevice ordinal() const { return ordinal_; }

 private:
  const Driver& driver_;
  CUdevice ordinal_ = 0;
  bool pushed_ = false;
};

}  // namespace attnjit::runtime
