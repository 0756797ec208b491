// The CUDA Driver API, opened at run time from libcuda or from the emulator.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <filesystem>
#include <optional>
#include <string>

#include "generator/spec/variant.hpp"

// Each call with the CUDA version of the signature that we use. Asking for a newer version can
// give a function with more parameters.
#define ATTNJIT_DRIVER_CALLS(X)                             \
  X(init, cuInit, 2000)                                     \
  X(get_error_string, cuGetErrorString, 6000)               \
  X(driver_get_version, cuDriverGetVersion, 2020)           \
  X(device_get_count, cuDeviceGetCount, 2000)               \
  X(device_get_name, cuDeviceGetName, 2000)                 \
  X(device_get_attribute, cuDeviceGetAttribute, 2000)       \
  X(primary_context_retain, cuDevicePrimaryCtxRetain, 7000) \
  X(context_get_current, cuCtxGetCurrent, 4000)             \
  X(context_get_device, cuCtxGetDevice, 2000)               \
  X(context_push, cuCtxPushCurrent, 4000)                   \
  X(context_pop, cuCtxPopCurrent, 4000)                     \
  X(stream_get_context, cuStreamGetCtx, 9020)               \
  X(stream_is_capturing, cuStreamIsCapturing, 10000)        \
  X(stream_synchronize, cuStreamSynchronize, 2000)          \
  X(pointer_get_attribute, cuPointerGetAttribute, 4000)     \
  X(library_load_data, cuLibraryLoadData, 12000)            \
  X(library_get_kernel, cuLibraryGetKernel, 12000)          \
  X(kernel_get_function, cuKernelGetFunction, 12000)        \
  X(kernel_set_attribute, cuKernelSetAttribute, 12000)      \
  X(tensor_map_encode_tiled, cuTensorMapEncodeTiled, 12000) \
  X(launch_kernel, cuLaunchKernel, 4000)                    \
  X(launch_with_attributes, cuLaunchKernelEx, 11060)        \
  X(memory_allocate, cuMemAlloc, 3020)                      \
  X(memory_free, cuMemFree, 3020)                           \
  X(copy_to_device, cuMemcpyHtoD, 3020)                     \
  X(copy_to_host, cuMemcpyDtoH, 3020)                       \
  X(fill, cuMemsetD8Async, 3020)                            \
  X(host_register, cuMemHostRegister, 6050)                 \
  X(host_unregister, cuMemHostUnregister, 4000)

// Headers before CUDA 12.4 lack it.
struct CUgreenCtx_st;  // NOLINT(readability-identifier-naming): the driver's own name

namespace attnjit::runtime {

struct Driver {
#define ATTNJIT_MEMBER(member, symbol, version) PFN_##symbol##_v##version member = nullptr;
  ATTNJIT_DRIVER_CALLS(ATTNJIT_MEMBER)
#undef ATTNJIT_MEMBER
  PFN_cuGetProcAddress_v12000 get_proc_address = nullptr;
  // Null before CUDA 12.5.
  CUresult (*stream_get_contexts)(CUstream, CUcontext*, CUgreenCtx_st**) = nullptr;
  CUresult (*context_from_green)(CUcontext*, CUgreenCtx_st*) = nullptr;
  bool emulated = false;
  int version = 0;  // 13000 is CUDA 13.0

  // Throws std::runtime_error: "cannot <action>: <the driver's message>".
  void check(CUresult result, const char* action) const {
    if (result != CUDA_SUCCESS) fail(result, action);
  }

  // For calls beyond the list above.
  template <class Function>
  void bind(Function*& function, const char* symbol, int signature_version) const {
    function = reinterpret_cast<Function*>(address_of(symbol, signature_version));
  }

 private:
  [[noreturn]] void fail(CUresult result, const char* action) const;
  [[nodiscard]] void* address_of(const char* symbol, int signature_version) const;
};

// The emulator if ATTNJIT_EMULATE names an architecture, else libcuda. The choice is made once.
// Throws std::runtime_error if it cannot be opened or has no device.
const Driver& driver();

// Why libcuda offers no GPU; empty if it offers one.
std::string why_no_gpu();

// What ATTNJIT_EMULATE asks for.
std::optional<generator::Architecture> emulated_architecture();

// Where the emulator is installed: beside this code, or with the installed command's libraries.
std::filesystem::path emulator_path();

inline CUdeviceptr device_address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

}  // namespace attnjit::runtime
