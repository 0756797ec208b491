// The loaded kernel of a variant and length bucket on a device. Plans live as long as the process:
// captured graphs need their kernels, and the driver may be gone when static destructors run.
#pragma once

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
  const Device& device;
  const LoadedKernel& forward;
};

// The generator's kernel, with the family that ATTNJIT_FAMILY forces, if any.
generator::Kernel choose_kernel(const generator::Variant& variant, int bucket,
                                std::string_view schedule);

// The newest major version of NVRTC whose cubins the driver can load.
int newest_usable_nvrtc();

// What the driver loads: a cubin, or PTX for the emulator.
Format driver_format();

// Fetches each image once, however many threads ask. Needs no context.
const Image& image_for(const generator::Kernel& kernel, Format format = driver_format());

// Needs a current context on the device.
const Plan& plan_for(const Device& device, const generator::Variant& variant, int bucket,
                     std::string_view schedule);

}  // namespace attnjit::runtime
