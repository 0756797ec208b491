// The host cannot run a user's CUDA C++, so a kernel that does nothing else runs it for the
// reference. That checks the attention around a function, and takes the function on trust.
#pragma once

#include "runtime/reference/reference.hpp"

namespace attnjit::reference {

RowFunctions functions_on_device(const Inputs& inputs);

}  // namespace attnjit::reference
