// The serving family: the forward for an inference engine's step on Hopper, from
// templates/serving/.
#pragma once

#include "generator/spec/family.hpp"

namespace attnjit::generator::serving {

extern const Family kFamily;

// The workspace is sized before a schedule is known, so that has limits.
inline constexpr int kFewestTileRows = 64;
inline constexpr int kFewestBlockKeys = 32;

}  // namespace attnjit::generator::serving
