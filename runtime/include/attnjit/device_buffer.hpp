#pragma once

#include <cstddef>

#include "attnjit/export.hpp"

namespace attnjit {

/// Device memory for programs that have no CUDA code of their own. It lives on the calling
/// thread's current device, else on the first one, or in the emulator.
class ATTNJIT_EXPORT DeviceBuffer {
 public:
  explicit DeviceBuffer(std::size_t bytes);
  /// A copy of host memory.
  DeviceBuffer(const void* host, std::size_t bytes);
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;
  ~DeviceBuffer();

  [[nodiscard]] void* data() const { return data_; }

  /// Waits for the null stream, then copies the whole buffer.
  void copy_to(void* host) const;

 private:
  void* data_ = nullptr;
  std::size_t bytes_;
};

}  // namespace attnjit
