#include "runtime/memory_check.hpp"

#include <fmt/format.h>

#include <stdexcept>

#include "runtime/device.hpp"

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
    throw std::invalid_argument(fmt::format("{}: expected memory on device {}, found device {}",
                                            view.name, ordinal, *holder));
  }
  if (!holder && !is_capturing(stream)) {
    throw std::invalid_argument(fmt::format(
        "{}: expected device memory, found {}, which CUDA does not know", view.name, view.data));
  }
}

}  // namespace

MemoryCheck::MemoryCheck(const Problem& problem, CUdevice ordinal, CUstream stream)
    : driver_(driver()) {
  auto* slot = registered_.begin();
  for (const View* const view : problem.views()) {
    if (view->data == nullptr) continue;
    if (driver_.emulated) {
      // This fails for memory that the emulator allocated, which has its bounds already.
      void* const data = const_cast<void*>(view->data);
      if (driver_.host_register(data, view->bytes, 0) == CUDA_SUCCESS) *slot++ = data;
    } else {
      require_on_device(*view, ordinal, stream);
    }
  }
}

MemoryCheck::~MemoryCheck() {
  for (void* const data : registered_) {
    if (data != nullptr) driver_.host_unregister(data);
  }
}

}  // namespace attnjit::runtime
