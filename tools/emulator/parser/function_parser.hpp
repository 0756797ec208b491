#pragma once

#include "tools/emulator/parser/module_scope.hpp"
#include "tools/emulator/parser/ptx.hpp"
#include "tools/emulator/parser/source_places.hpp"

namespace attnjit::emulator {

// Reads a kernel from after ".entry". Each call is replaced by the function's body, so that a warp
// needs no stack and its lanes meet again in the order of the statements. Throws Fault.
Function parse_kernel(const Tokens& tokens, SourcePlaces& places, ModuleScope& module);

}  // namespace attnjit::emulator
