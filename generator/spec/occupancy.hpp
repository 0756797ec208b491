// What a multiprocessor of each architecture has, and how many blocks of a kernel share one.
#pragma once

#include "generator/spec/reasons.hpp"
#include "generator/spec/variant.hpp"
#include "templates/abi/sizes.h"

namespace attnjit::generator {

using kernel::kStripRows;
using kernel::kWarpSize;

inline constexpr int kMostRegisters = 255;

int most_shared_bytes(Architecture architecture);

struct BlockNeeds {
  int warps;
  int shared_bytes;
  int registers;  // per thread
};

// At least one.
int blocks_that_fit(Architecture architecture, const BlockNeeds& needs);

// Declines a block that cannot run even alone.
void check_needs(Architecture architecture, const BlockNeeds& needs, Reasons& reasons);

// Whether an epilogue buffer for each warp costs no block its room.
bool has_room_for_epilogue_buffers(Architecture architecture, BlockNeeds needs);

}  // namespace attnjit::generator
