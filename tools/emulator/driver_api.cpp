// The calls of the CUDA Driver API that attnjit uses, for one device.

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstring>
#include <list>
#include <mutex>
#include <new>
#include <span>

#include "tools/emulator/contexts.hpp"
#include "tools/emulator/fault.hpp"
#include "tools/emulator/launch.hpp"
#include "tools/emulator/memory/tensor_map.hpp"

namespace attnjit::emulator {
namespace {

constexpr int kDriverVersion = 13000;

struct Library {
  Library(const char* ptx, GlobalMemory& memory) : module(parse_ptx(ptx, memory)) {
    for (const Function& function : module.functions) kernels.emplace_back(function, module);
  }

  Module module;
  std::list<Kernel> kernels;
};

struct Device {
  std::mutex mutex;
  int capability = 90;
  GlobalMemory memory;
  std::list<Library> libraries;

  [[nodiscard]] std::size_t most_shared_bytes() const {
    if (capability == 90 || capability / 10 == 10 || capability == 110)
      return std::size_t{227} << 10;
    if (capability == 80 || capability == 87) return std::size_t{163} << 10;
    if (capability > 80) return std::size_t{99} << 10;
    return std::size_t{capability == 75 ? 64U : capability >= 70 ? 96U : 48U} << 10;
  }
};

Device& device() {
  static auto& instance = *new Device;  // callers' static destructors may still use it
  return instance;
}

thread_local std::pair<CUresult, std::string> last_fault;

void initialise(unsigned /*flags*/) {}
void get_version(int* version) { *version = kDriverVersion; }
void count_devices(int* count) { *count = 1; }

void get_error_string(CUresult result, const char** text) {
  *text = result == last_fault.first ? last_fault.second.c_str() : "an earlier error";
}

void get_device_name(char* name, int length, CUdevice ordinal) {
  require_device(ordinal);
  *fmt::format_to_n(name, length - 1, "the attnjit emulator").out = '\0';
}

void get_device_attribute(int* value, CUdevice_attribute attribute, CUdevice ordinal) {
  require_device(ordinal);
  const std::map<CUdevice_attribute, int> attributes{
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device().capability / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device().capability % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, kMultiprocessors}};
  if (!attributes.contains(attribute)) throw Fault(CUDA_ERROR_NOT_SUPPORTED, "unknown attribute");
  *value = attributes.at(attribute);
}

void get_capture_status(CUstream /*stream*/, CUstreamCaptureStatus* status) {
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
}

void get_pointer_attribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL || !device().memory.contains(address, 1)) {
    throw Fault(CUDA_ERROR_INVALID_VALUE, "unknown pointer or attribute");
  }
  *static_cast<int*>(value) = 0;
}

void allocate(CUdeviceptr* address, std::size_t bytes) {
  require_context();
  *address = device().memory.allocate(bytes);
}

void release(CUdeviceptr address) { device().memory.free(address); }

void copy_to_device(CUdeviceptr address, const void* host, std::size_t bytes) {
  require_context();
  std::memcpy(device().memory.at(address, bytes), host, bytes);
}

void copy_to_host(void* host, CUdeviceptr address, std::size_t bytes) {
  require_context();
  std::memcpy(host, device().memory.at(address, bytes), bytes);
}

void fill(CUdeviceptr address, unsigned char value, std::size_t bytes, CUstream stream) {
  require_context(stream);
  std::memset(device().memory.at(address, bytes), value, bytes);
}

void register_host(void* host, std::size_t bytes, unsigned /*flags*/) {
  device().memory.register_host(reinterpret_cast<std::uint64_t>(host), bytes);
}

void unregister_host(void* host) {
  device().memory.unregister_host(reinterpret_cast<std::uint64_t>(host));
}

void load_library(CUlibrary* handle, const void* ptx, CUjit_option* /*jit_options*/,
                  void** /*jit_values*/, unsigned /*jit_count*/, CUlibraryOption* /*options*/,
                  void** /*values*/, unsigned /*count*/) {
  Library& library =
      device().libraries.emplace_back(static_cast<const char*>(ptx), device().memory);
  const int target = library.module.target;
  if (library.module.exact_target ? target != device().capability : target > device().capability) {
    device().libraries.pop_back();
    throw Fault(CUDA_ERROR_NO_BINARY_FOR_GPU, "code for sm_{} does not run on sm_{}", target,
                device().capability);
  }
  *handle = reinterpret_cast<CUlibrary>(&library);
}

void get_kernel(CUkernel* handle, CUlibrary library, const char* name) {
  for (Kernel& kernel : reinterpret_cast<Library*>(library)->kernels) {
    if (kernel.function.name != name) continue;
    *handle = reinterpret_cast<CUkernel>(&kernel);
    return;
  }
  throw Fault(CUDA_ERROR_NOT_FOUND, "there is no kernel {}", name);
}

void get_function(CUfunction* function, CUkernel kernel) {
  require_context();
  *function = reinterpret_cast<CUfunction>(kernel);
}

void set_kernel_attribute(CUfunction_attribute attribute, int value, CUkernel handle,
                          CUdevice ordinal) {
  require_device(ordinal);
  Kernel& kernel = *reinterpret_cast<Kernel*>(handle);
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
    throw Fault(CUDA_ERROR_NOT_SUPPORTED, "unknown attribute");
  }
  if (value < 0 || value + kernel.function.static_shared_bytes > device().most_shared_bytes()) {
    throw Fault(CUDA_ERROR_INVALID_VALUE, "a block has {} bytes of shared memory, not {}",
                device().most_shared_bytes(), value);
  }
  kernel.dynamic_shared_limit = value;
}

void launch_kernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   CUstream stream, void** arguments, void** /*extra*/) {
  require_context(stream);
  run({*reinterpret_cast<const Kernel*>(function),
       {grid_x, grid_y, grid_z},
       {block_x, block_y, block_z},
       shared_bytes,
       arguments},
      device().memory);
}

// Kernels run one after another here, which every attribute but the cluster's allows.
Launch launch_of(const CUlaunchConfig& config, CUfunction function, void** arguments) {
  Launch launch{*reinterpret_cast<const Kernel*>(function),
                {config.gridDimX, config.gridDimY, config.gridDimZ},
                {config.blockDimX, config.blockDimY, config.blockDimZ},
                config.sharedMemBytes,
                arguments};
  for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    if (attribute.id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) continue;
    if (device().capability < 90) throw Fault(CUDA_ERROR_NOT_SUPPORTED, "clusters need sm_90");
    const auto& [x, y, z] = attribute.value.clusterDim;
    launch.cluster = {x, y, z};
  }
  return launch;
}

void launch_with_attributes(const CUlaunchConfig* config, CUfunction function, void** arguments,
                            void** /*extra*/) {
  require_context(config->hStream);
  run(launch_of(*config, function, arguments), device().memory);
}

void count_resident_clusters(int* count, CUfunction function, const CUlaunchConfig* config) {
  require_context();
  *count = static_cast<int>(resident_clusters(launch_of(*config, function, nullptr)));
}

// Gives a function above the driver's form: one call at a time, and a result for an exception.
template <auto kFunction, class... Arguments>
CUresult guarded(Arguments... arguments) noexcept {
  try {
    const std::lock_guard lock(device().mutex);
    kFunction(arguments...);
    return CUDA_SUCCESS;
  } catch (const Fault& fault) {
    last_fault = {fault.code(), fault.what()};
  } catch (const std::bad_alloc&) {
    last_fault = {CUDA_ERROR_OUT_OF_MEMORY, "out of memory"};
  } catch (const std::exception& error) {
    last_fault = {CUDA_ERROR_UNKNOWN, error.what()};
  }
  return last_fault.first;
}

// Assigning to the driver's own typedef checks the signature.
#define ATTNJIT_CALL(symbol, version, function) \
  { #symbol, reinterpret_cast < void*>(PFN_##symbol##_v##version{guarded <function>}) }

// For the calls that older headers have no typedef of.
template <auto kFunction, class... Arguments>
void* newer_call(void (* /*signature*/)(Arguments...)) {
  return reinterpret_cast<void*>(guarded<kFunction, Arguments...>);
}

#define ATTNJIT_NEWER_CALL(function) newer_call<function>(function)

void* find_call(std::string_view symbol) {
  static const std::map<std::string_view, void*> calls{
      ATTNJIT_CALL(cuInit, 2000, initialise),
      ATTNJIT_CALL(cuGetErrorString, 6000, get_error_string),
      ATTNJIT_CALL(cuDriverGetVersion, 2020, get_version),
      ATTNJIT_CALL(cuDeviceGetCount, 2000, count_devices),
      ATTNJIT_CALL(cuDeviceGetName, 2000, get_device_name),
      ATTNJIT_CALL(cuDeviceGetAttribute, 2000, get_device_attribute),
      ATTNJIT_CALL(cuDevicePrimaryCtxRetain, 7000, retain_primary_context),
      ATTNJIT_CALL(cuCtxCreate, 3020, create_context),
      ATTNJIT_CALL(cuCtxDestroy, 4000, destroy_context),
      ATTNJIT_CALL(cuCtxGetCurrent, 4000, get_current_context),
      ATTNJIT_CALL(cuCtxGetDevice, 2000, get_context_device),
      ATTNJIT_CALL(cuCtxPushCurrent, 4000, push_context),
      ATTNJIT_CALL(cuCtxPopCurrent, 4000, pop_context),
      ATTNJIT_CALL(cuStreamCreate, 2000, create_stream),
      ATTNJIT_CALL(cuStreamGetCtx, 9020, get_stream_context),
      ATTNJIT_CALL(cuStreamIsCapturing, 10000, get_capture_status),
      ATTNJIT_CALL(cuStreamSynchronize, 2000, synchronise_stream),
      ATTNJIT_CALL(cuPointerGetAttribute, 4000, get_pointer_attribute),
      ATTNJIT_CALL(cuLibraryLoadData, 12000, load_library),
      ATTNJIT_CALL(cuLibraryGetKernel, 12000, get_kernel),
      ATTNJIT_CALL(cuKernelGetFunction, 12000, get_function),
      ATTNJIT_CALL(cuKernelSetAttribute, 12000, set_kernel_attribute),
      ATTNJIT_CALL(cuTensorMapEncodeTiled, 12000, encode_tensor_map),
      ATTNJIT_CALL(cuLaunchKernel, 4000, launch_kernel),
      ATTNJIT_CALL(cuLaunchKernelEx, 11060, launch_with_attributes),
      ATTNJIT_CALL(cuOccupancyMaxActiveClusters, 11070, count_resident_clusters),
      ATTNJIT_CALL(cuMemAlloc, 3020, allocate),
      ATTNJIT_CALL(cuMemFree, 3020, release),
      ATTNJIT_CALL(cuMemcpyHtoD, 3020, copy_to_device),
      ATTNJIT_CALL(cuMemcpyDtoH, 3020, copy_to_host),
      ATTNJIT_CALL(cuMemsetD8Async, 3020, fill),
      ATTNJIT_CALL(cuMemHostRegister, 6050, register_host),
      ATTNJIT_CALL(cuMemHostUnregister, 4000, unregister_host),
      {"cuGreenCtxCreate", ATTNJIT_NEWER_CALL(create_green_context)},
      {"cuCtxFromGreenCtx", ATTNJIT_NEWER_CALL(convert_green_context)},
      {"cuGreenCtxStreamCreate", ATTNJIT_NEWER_CALL(create_green_stream)},
  };
  const auto found = calls.find(symbol);
  return found != calls.end() ? found->second : nullptr;
}

}  // namespace
}  // namespace attnjit::emulator

#pragma GCC visibility push(default)
extern "C" {

// NOLINTNEXTLINE(readability-*): the driver's own name
CUresult cuGetProcAddress_v2(const char* symbol, void** function, int /*version*/,
                             cuuint64_t /*flags*/, CUdriverProcAddressQueryResult* /*status*/) {
  *function = attnjit::emulator::find_call(symbol);
  return CUDA_SUCCESS;
}

// NOLINTNEXTLINE(readability-*): likewise
CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext* context, CUgreenCtx_st** green) {
  return attnjit::emulator::guarded<attnjit::emulator::get_stream_contexts>(stream, context, green);
}

void attnjit_emulator_set_capability(int capability) {
  attnjit::emulator::device().capability = capability;
}
}
#pragma GCC visibility pop
