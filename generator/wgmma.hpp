// Writes overloads of ptx::wgmma<kTransposeB>(d, a, b, accumulate): d (+)= a * b, for 64 rows, a
// depth of 16 and the given number of columns. b is a shared-memory descriptor.
#pragma once

#include <string>

#include "attnjit/dtype.hpp"

namespace attnjit::generator {

enum class LeftOperand { descriptor, registers };

std::string wgmma_wrapper(DType dtype, int columns, LeftOperand left);

}  // namespace attnjit::generator
