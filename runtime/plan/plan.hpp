// The loaded kernels of a variant and length bucket on a device. Kernels live as long as the
// process: captured graphs need them, and the driver may be gone when static destructors run.
#pragma once

#include <span>
#include <utility>

#include "generator/select/generate.hpp"
#include "runtime/cuda/device.hpp"
#include "runtime/plan/kernel_store.hpp"

namespace attnjit::runtime {

struct LoadedKernel {
  generator::Kernel kernel;
  const Image& image;
  CUkernel handle = nullptr;
};

struct Plan {
  // Enough for the helpers that serve every variant.
  explicit Plan(const Device& on) : device(on), variant{on.architecture} {}

  Plan(const Device& on, generator::Variant of, int length_bucket,
       const generator::Overrides& forced)
      : device(on), variant(std::move(of)), bucket(length_bucket), overrides(forced) {}

  const Device& device;
  generator::Variant variant;
  int bucket = 0;
  generator::Overrides overrides;

  // Found by one lookup by value. The first call needs a current context on the device.
  [[nodiscard]] const LoadedKernel& kernel(generator::Pass pass) const;
  [[nodiscard]] bool has_loaded(generator::Pass pass) const;

  // What `kernel` would load, going by the overrides and the tables.
  [[nodiscard]] generator::Kernel choose(generator::Pass pass) const;
};

// Compiles side by side those that need it.
void load_kernels(std::span<const std::pair<Plan, generator::Pass>> kernels);
void load_kernels(const Plan& plan, std::span<const generator::Pass> passes);

// The newest major version of NVRTC whose cubins the driver can load.
int newest_usable_nvrtc();

// What the driver loads: a cubin, or PTX for the emulator.
Format driver_format();

// Fetches each image once, however many threads ask. Needs no context.
const Image& image_for(const generator::Kernel& kernel, Format format = driver_format());

}  // namespace attnjit::runtime
