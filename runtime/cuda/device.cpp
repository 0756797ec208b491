#include "runtime/cuda/device.hpp"

#include <array>

#include "runtime/support/once_map.hpp"

namespace attnjit::runtime {
namespace {

Device query_device(CUdevice ordinal) {
  const Driver& cuda = driver();
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    cuda.check(cuda.device_get_attribute(&value, which, ordinal), "query the device");
    return value;
  };
  std::array<char, 256> name{};
  cuda.check(cuda.device_get_name(name.data(), name.size(), ordinal), "query the device");
  return {ordinal,
          name.data(),
          {10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)},
          attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)};
}

// Retained once and for good, because kernels stay loaded in it.
CUcontext primary_context(CUdevice ordinal) {
  static OnceMap<CUdevice, CUcontext> contexts;
  return contexts.get(ordinal, [&] {
    CUcontext context = nullptr;
    driver().check(driver().primary_context_retain(&context, ordinal), "open the device");
    return context;
  });
}

bool is_default(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

// Some drivers refuse a green context's stream in the first version of cuStreamGetCtx.
CUcontext context_of(const Driver& cuda, CUstream stream) {
  CUcontext context = nullptr;
  CUgreenCtx_st* green = nullptr;
  cuda.check(cuda.stream_get_contexts != nullptr
                 ? cuda.stream_get_contexts(stream, &context, &green)
                 : cuda.stream_get_context(stream, &context),
             "use the stream");
  if (green != nullptr)
    cuda.check(cuda.context_from_green(&context, green), "use the stream's green context");
  return context;
}

}  // namespace

const Device& device(CUdevice ordinal) {
  static OnceMap<CUdevice, Device> devices;
  return devices.get(ordinal, [&] { return query_device(ordinal); });
}

CUdevice current_device() {
  CUdevice ordinal = 0;
  return driver().context_get_device(&ordinal) == CUDA_SUCCESS ? ordinal : 0;
}

std::optional<CUdevice> device_holding(const void* pointer) {
  int ordinal = -1;
  const CUresult result = driver().pointer_get_attribute(
      &ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, device_address(pointer));
  return result == CUDA_SUCCESS && ordinal >= 0 ? std::optional(ordinal) : std::nullopt;
}

ContextScope::ContextScope(CUstream stream, const void* data) : driver_(driver()) {
  CUcontext current = nullptr;
  driver_.check(driver_.context_get_current(&current), "read the current context");
  if (current != nullptr) {
    driver_.check(driver_.context_get_device(&ordinal_), "read the current device");
  }

  CUcontext wanted = current;
  if (is_default(stream)) {
    const CUdevice holder = data != nullptr ? device_holding(data).value_or(ordinal_) : ordinal_;
    if (current == nullptr || holder != ordinal_) wanted = primary_context(holder);
  } else {
    wanted = context_of(driver_, stream);
  }
  if (wanted == current) return;

  driver_.check(driver_.context_push(wanted), "switch contexts");
  pushed_ = true;
  if (const CUresult result = driver_.context_get_device(&ordinal_); result != CUDA_SUCCESS) {
    driver_.context_pop(&wanted);
    driver_.check(result, "read the stream's device");
  }
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_) driver_.context_pop(&popped);
}

}  // namespace attnjit::runtime
