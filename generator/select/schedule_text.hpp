// Reads a schedule as callers and tuning files write it: "stages=2,dq.block_m=128".
#pragma once

#include <string_view>

#include "generator/spec/family.hpp"

namespace attnjit::generator {

// Sets the fields that `text` names for this pass. Throws std::invalid_argument for an unknown
// field or a value out of its range, whichever pass it is for.
Schedule with_overrides(Schedule schedule, const Family& family, Pass pass, std::string_view text);

// Whether `text` sets a field of this pass.
bool names_pass(std::string_view text, Pass pass);

}  // namespace attnjit::generator
