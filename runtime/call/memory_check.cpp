#include "runtime/call/memory_check.hpp"

#include "runtime/cuda/device.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

// Memory allocated inside a capture does not exist until the graph runs.
bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver().stream_is_capturing(stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void require_on_device(const View& view, CUdevice ordinal, CUstream stream) {
  const std::optional<CUdevice> holder = device_holding(view.data);
  if (holder && holder != ordinal) {
    refuse("{}: expected memory on device {}, found device {}", view.name, ordinal, *holder);
  }
  if (!holder && !is_capturing(stream)) {
    refuse("{}: expected device memory, found {}, which CUDA does not know", view.name, view.data);
  }
}

}  // namespace

MemoryCheck::MemoryCheck(std::span<const View* const> views, CUdevice ordinal, CUstream stream)
    : driver_(driver()) {
  for (const View* const view : views) {
    if (view->bytes == 0) continue;
    if (view->data == nullptr)
      refuse("{}: expected device memory, found a null pointer", view->name);
    if (!driver_.emulated) require_on_device(*view, ordinal, stream);
  }
  if (!driver_.emulated) return;
  for (const View* const view : views) {
    // This fails for memory that the emulator allocated, which has its bounds already.
    void* const data = const_cast<void*>(view->data);
    if (data != nullptr && driver_.host_register(data, view->bytes, 0) == CUDA_SUCCESS)
      registered_.push_back(data);
  }
}

MemoryCheck::~MemoryCheck() {
  for (void* const data : registered_) driver_.host_unregister(data);
}

}  // namespace attnjit::runtime
