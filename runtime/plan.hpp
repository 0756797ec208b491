// The loaded kernels of a variant and length bucket on a device. Kernels live as long as the
// process: captured graphs need them, and the driver may be gone when static destructors run.
#pragma once

#include <span>
#include <string_view>

#include "generator/kernel.hpp"
#include "runtime/device.hpp"
#include "runtime/kernel_store.hpp"

namespace attnjit::runtime {

struct LoadedKernel {
  generator::Kernel kernel;
  const Image& image;
  CUkernel handle = nullptr;
};

struct Plan {
  // Enough for the helpers that serve every variant.
  explicit Plan(const Device& on) : device(on), variant{on.architecture} {}

  // Throws std::invalid_argument if no family serves the variant.
  Plan(const Device& on, const generator::Variant& of, int length_bucket,
       std::string_view overrides);

  const Device& device;
  generator::Variant variant;
  int bucket = 0;
  std::string_view schedule;

  // Found by one lookup by value. The first call needs a current context on the device.
  [[nodiscard]] const LoadedKernel& kernel(generator::Pass pass) const;
  [[nodiscard]] bool has_loaded(generator::Pass pass) const;
};

// Loads these passes of each plan, compiling side by side those that need it.
void load_kernels(std::span<const Plan> plans, std::span<const generator::Pass> passes);

// The generator's kernel, with the family that ATTNJIT_FAMILY forces, if any.
generator::Kernel choose_kernel(const generator::Variant& variant, int bucket,
                                std::string_view schedule);

// The newest major version of NVRTC whose cubins the driver can load.
int newest_usable_nvrtc();

// What the driver loads: a cubin, or PTX for the emulator.
Format driver_format();

// Fetches each image once, however many threads ask. Needs no context.
const Image& image_for(const generator::Kernel& kernel, Format format = driver_format());

}  // namespace attnjit::runtime
