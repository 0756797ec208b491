#include "runtime/plan/plan.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "attnjit/cache.hpp"
#include "runtime/plan/manifest_entry.hpp"
#include "runtime/plan/tuning_file.hpp"
#include "runtime/support/once_map.hpp"
#include "runtime/support/parallel.hpp"

namespace attnjit::runtime {
namespace {

using generator::Pass;

struct KernelKey {
  KernelKey(const Plan& plan, Pass pass)
      : variant(plan.variant.for_pass(pass)),
        bucket(is_helper(pass) ? 0 : plan.bucket),
        device(plan.device.ordinal),
        tuning(is_helper(pass) ? 0 : tuning_generation()),
        family(is_helper(pass) ? "" : plan.overrides.family),
        schedule(is_helper(pass) ? "" : plan.overrides.schedule) {}

  generator::Variant variant;
  int bucket;
  CUdevice device;
  int tuning;
  std::string family;
  std::string schedule;  // empty, and so not allocated, unless the caller overrides it

  bool operator==(const KernelKey&) const = default;
};

OnceMap<KernelKey, const LoadedKernel*>& ready_kernels() {
  static OnceMap<KernelKey, const LoadedKernel*> kernels;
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
  static OnceMap<cache::Key, LoadedKernel> kernels;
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

NotCached with_advice(const NotCached& miss, const Plan& plan, generator::Stage stage) {
  const std::string addition =
      plan.variant.head_size == 0 && plan.variant.pass != generator::Pass::append_kv
          ? plan.variant.functions ? "Add a call with these functions to the manifest, and"
                                   : "Every manifest covers it:"
          : fmt::format("Add {} to the manifest's calls, and",
                        manifest_entry(plan.variant, plan.overrides, stage).dump());
  return NotCached{fmt::format("{}. {} run `attnjit warm MANIFEST --arch {}`", miss.what(),
                               addition, plan.variant.architecture)};
}

}  // namespace

int newest_usable_nvrtc() { return std::min(driver().version / 1000, kNewestNvrtc); }

Format driver_format() { return driver().emulated ? Format::ptx : Format::cubin; }

const Image& image_for(const generator::Kernel& kernel, Format format) {
  static OnceMap<cache::Key, Image> images;
  return images.get(key_of(kernel, format),
                    [&] { return fetch_image(kernel, format, newest_usable_nvrtc()); });
}

const LoadedKernel& Plan::kernel(Pass pass) const {
  try {
    return *ready_kernels().get({*this, pass}, [&] { return load_on(device, choose(pass)); });
  } catch (const NotCached& miss) {
    throw with_advice(miss, *this, stage_of(pass));
  }
}

generator::Kernel Plan::choose(Pass pass) const {
  const ForkGuard no_fork;  // the first choice reads the embedded table
  return choose_kernel(variant.for_pass(pass), bucket, overrides, device.name, *current_tuning());
}

bool Plan::has_loaded(Pass pass) const { return ready_kernels().has({*this, pass}); }

void load_kernels(std::span<const std::pair<Plan, Pass>> kernels) {
  std::vector<generator::Kernel> missing;                 // each source once
  std::vector<std::pair<KernelKey, std::size_t>> wanted;  // with its place among those
  for (const auto& [plan, pass] : kernels) {
    KernelKey key(plan, pass);
    if (ready_kernels().has(key)) continue;
    generator::Kernel kernel = plan.choose(pass);
    const auto is_same = [&](const generator::Kernel& other) {
      return other.source == kernel.source;
    };
    const std::size_t place =
        std::find_if(missing.begin(), missing.end(), is_same) - missing.begin();
    if (place == missing.size()) missing.push_back(std::move(kernel));
    wanted.emplace_back(std::move(key), place);
  }
  try {
    run_in_parallel(missing.size(), [&](std::size_t i) { image_for(missing[i]); });
  } catch (const NotCached& miss) {
    // Those that are loaded count too, since a missing helper does not tell which stage wants it.
    generator::Stage stage = generator::Stage::forward;
    for (const auto& [plan, pass] : kernels) stage = std::max(stage, stage_of(pass));
    throw with_advice(miss, kernels.front().first, stage);
  }
  // Loading needs the context, so it stays on this thread.
  for (const auto& [key, place] : wanted) {
    ready_kernels().get(
        key, [&kernel = missing[place], on = key.device] { return load_on(device(on), kernel); });
  }
}

void load_kernels(const Plan& plan, std::span<const Pass> passes) {
  if (std::all_of(passes.begin(), passes.end(), [&](Pass pass) { return plan.has_loaded(pass); }))
    return;
  std::vector<std::pair<Plan, Pass>> kernels;
  for (const Pass pass : passes) kernels.emplace_back(plan, pass);
  load_kernels(kernels);
}

}  // namespace attnjit::runtime
