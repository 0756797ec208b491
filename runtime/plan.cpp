#include "runtime/plan.hpp"

#include <algorithm>
#include <string>

#include "runtime/host.hpp"
#include "runtime/once_map.hpp"

namespace attnjit::runtime {
namespace {

struct PlanKey {
  generator::Variant variant;
  int bucket;
  CUdevice device;
  std::string schedule;  // empty, and so not allocated, unless the caller overrides it

  bool operator==(const PlanKey&) const = default;
};

LoadedKernel load(const generator::Kernel& kernel) {
  const Driver& cuda = driver();
  LoadedKernel loaded{kernel, image_for(kernel)};
  CUlibrary library = nullptr;
  cuda.check(cuda.library_load_data(&library, loaded.image.compilation.image.c_str(), nullptr,
                                    nullptr, 0, nullptr, nullptr, 0),
             "load the kernel");
  cuda.check(cuda.library_get_kernel(&loaded.handle, library, kernel.entry_point.c_str()),
             "find the kernel");
  return loaded;
}

// Devices and buckets that need the same source share one library.
const LoadedKernel& loaded_kernel(const generator::Kernel& kernel) {
  static auto& kernels = *new OnceMap<cache::Key, LoadedKernel>;
  return kernels.get(key_of(kernel, driver_format()), [&] { return load(kernel); });
}

Plan make_plan(const Device& device, const generator::Kernel& kernel) {
  const Driver& cuda = driver();
  const LoadedKernel& loaded = loaded_kernel(kernel);
  // With lazy loading, the code would otherwise reach the device only at the first launch.
  CUfunction function = nullptr;
  cuda.check(cuda.kernel_get_function(&function, loaded.handle), "load the kernel");
  cuda.check(cuda.kernel_set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                       kernel.shared_bytes, loaded.handle, device.ordinal),
             "reserve shared memory");
  return {device, loaded};
}

}  // namespace

generator::Kernel choose_kernel(const generator::Variant& variant, int bucket,
                                std::string_view schedule) {
  return generator::generate_forward(variant, bucket, {environment("ATTNJIT_FAMILY"), schedule});
}

int newest_usable_nvrtc() { return std::min(driver().version / 1000, kNewestNvrtc); }

Format driver_format() { return driver().emulated ? Format::ptx : Format::cubin; }

const Image& image_for(const generator::Kernel& kernel, Format format) {
  static auto& images = *new OnceMap<cache::Key, Image>;
  return images.get(key_of(kernel, format),
                    [&] { return fetch_image(kernel, format, newest_usable_nvrtc()); });
}

const Plan& plan_for(const Device& device, const generator::Variant& variant, int bucket,
                     std::string_view schedule) {
  static auto& plans = *new OnceMap<PlanKey, Plan>;
  return plans.get({variant, bucket, device.ordinal, std::string(schedule)},
                   [&] { return make_plan(device, choose_kernel(variant, bucket, schedule)); });
}

}  // namespace attnjit::runtime
