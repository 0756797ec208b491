// The decode family: the forward for few queries against many keys, from templates/decode/.
#pragma once

#include "generator/spec/family.hpp"

namespace attnjit::generator::decode {

extern const Family kFamily;

// The workspace is sized before a schedule is known, so that has limits.
inline constexpr int kMostTileRows = 128;
inline constexpr int kFewestStageKeys = 16;

// Each warp has block_n of them.
int stage_keys(const Schedule& schedule);

}  // namespace attnjit::generator::decode
