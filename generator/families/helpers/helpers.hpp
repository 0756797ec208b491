// The small kernels that every family shares, from templates/helpers/.
#pragma once

#include "generator/spec/kernel.hpp"

namespace attnjit::generator {

Kernel helper_kernel(const Variant& variant);

}  // namespace attnjit::generator
