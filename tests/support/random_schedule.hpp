// Random schedules that fit a call.
#pragma once

#include <string>

#include "tests/support/draws.hpp"
#include "tests/support/random_call.hpp"

namespace attnjit::testing {

// Some of the call's passes keep their default.
std::string random_schedule(Draws& draws, const RandomCall& call);

}  // namespace attnjit::testing
