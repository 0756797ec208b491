// The decode family: the forward for few queries against many keys, from templates/decode/.
#pragma once

#include "generator/spec/family.hpp"

namespace attnjit::generator::decode {

extern const Family kFamily;

// The workspace is sized before a schedule is known, so that has limits.
inline constexpr int kMostTileRows = 128;
inline constexpr int kFewestStageKeys = 16;

// In the loop that takes a sequence with so many rows.
int stage_keys(const Kernel& kernel, std::int64_t rows);

// Whether that is a second loop, which has its own share of the batch.
bool is_long(const Kernel& kernel, std::int64_t rows);

}  // namespace attnjit::generator::decode
