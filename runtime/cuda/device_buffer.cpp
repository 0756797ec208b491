#include "attnjit/device_buffer.hpp"

#include "runtime/cuda/device.hpp"

namespace attnjit {

using runtime::ContextScope;
using runtime::device_address;
using runtime::driver;

DeviceBuffer::DeviceBuffer(std::size_t bytes) : bytes_(bytes) {
  if (bytes == 0) return;
  const ContextScope context;
  CUdeviceptr address = 0;
  driver().check(driver().memory_allocate(&address, bytes), "allocate device memory");
  data_ = reinterpret_cast<void*>(address);
}

DeviceBuffer::DeviceBuffer(const void* host, std::size_t bytes) : DeviceBuffer(bytes) {
  if (bytes == 0) return;
  const ContextScope context(nullptr, data_);
  driver().check(driver().copy_to_device(device_address(data_), host, bytes), "copy to the device");
  // A copy from pageable memory may return before it lands, and other streams would not wait.
  driver().check(driver().stream_synchronize(nullptr), "copy to the device");
}

DeviceBuffer::~DeviceBuffer() {
  if (data_ == nullptr) return;
  try {
    const ContextScope context(nullptr, data_);
    driver().memory_free(device_address(data_));
  } catch (const std::exception&) {
    // The driver is shutting down or has failed, and takes the memory with it.
  }
}

void DeviceBuffer::copy_to(void* host) const {
  if (bytes_ == 0) return;
  const ContextScope context(nullptr, data_);
  driver().check(driver().copy_to_host(host, device_address(data_), bytes_),
                 "copy from the device");
}

}  // namespace attnjit
