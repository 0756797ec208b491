// For interfaces that decide Attention::reuse_plan themselves.
#pragma once

#include <string>

#include "attnjit/attnjit.hpp"

namespace attnjit::runtime {

// Two forwards with the same key may share a plan, unless their offsets, lengths or page table have
// been written to in between. It loads the call's kernel.
std::string plan_key(Attention call, Stream stream);

}  // namespace attnjit::runtime
