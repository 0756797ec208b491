#include "runtime/plan.hpp"

#include <algorithm>
#include <future>
#include <string>
#include <vector>

#include "runtime/host.hpp"
#include "runtime/once_map.hpp"

namespace attnjit::runtime {
namespace {

using generator::Pass;

struct KernelKey {
  KernelKey(const Plan& plan, Pass pass)
      : variant(plan.variant.for_pass(pass)),
        bucket(is_helper(pass) ? 0 : plan.bucket),
        device(plan.device.ordinal),
        schedule(is_helper(pass) ? "" : plan.schedule) {}

  generator::Variant variant;
  int bucket;
  CUdevice device;
  std::string schedule;  // empty, and so not allocated, unless the caller overrides it

  bool operator==(const KernelKey&) const = default;

  [[nodiscard]] generator::Kernel generate() const {
    return choose_kernel(variant, bucket, schedule);
  }
};

OnceMap<KernelKey, const LoadedKernel*>& ready_kernels() {
  static auto& kernels = *new OnceMap<KernelKey, const LoadedKernel*>;
  return kernels;
}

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

const LoadedKernel* load_on(const Device& device, const generator::Kernel& kernel) {
  const Driver& cuda = driver();
  const LoadedKernel& loaded = loaded_kernel(kernel);
  // With lazy loading, the code would otherwise reach the device only at the first launch.
  CUfunction function = nullptr;
  cuda.check(cuda.kernel_get_function(&function, loaded.handle), "load the kernel");
  cuda.check(cuda.kernel_set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                       kernel.shared_bytes, loaded.handle, device.ordinal),
             "reserve shared memory");
  return &loaded;
}

}  // namespace

generator::Kernel choose_kernel(const generator::Variant& variant, int bucket,
                                std::string_view schedule) {
  return generator::generate(variant, bucket, {environment("ATTNJIT_FAMILY"), schedule});
}

int newest_usable_nvrtc() { return std::min(driver().version / 1000, kNewestNvrtc); }

Format driver_format() { return driver().emulated ? Format::ptx : Format::cubin; }

const Image& image_for(const generator::Kernel& kernel, Format format) {
  static auto& images = *new OnceMap<cache::Key, Image>;
  return images.get(key_of(kernel, format),
                    [&] { return fetch_image(kernel, format, newest_usable_nvrtc()); });
}

Plan::Plan(const Device& on, const generator::Variant& of, int length_bucket,
           std::string_view overrides)
    : device(on), variant(of), bucket(length_bucket), schedule(overrides) {
  generator::require_family(variant);
}

const LoadedKernel& Plan::kernel(Pass pass) const {
  const KernelKey key(*this, pass);
  return *ready_kernels().get(key, [&] { return load_on(device, key.generate()); });
}

bool Plan::has_loaded(Pass pass) const { return ready_kernels().has({*this, pass}); }

void load_kernels(std::span<const Plan> plans, std::span<const Pass> passes) {
  std::vector<std::future<void>> compiles;
  for (const Plan& plan : plans) {
    for (const Pass pass : passes) {
      if (plan.has_loaded(pass)) continue;
      compiles.push_back(std::async(
          std::launch::async, [kernel = KernelKey(plan, pass).generate()] { image_for(kernel); }));
    }
  }
  if (compiles.empty()) return;
  for (std::future<void>& compile : compiles) compile.get();
  // Loading needs the context, so it stays on this thread.
  for (const Plan& plan : plans) {
    for (const Pass pass : passes) static_cast<void>(plan.kernel(pass));
  }
}

}  // namespace attnjit::runtime
