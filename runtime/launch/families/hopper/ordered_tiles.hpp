// The order in which the ordered backward draws its tiles of keys.
#pragma once

#include "generator/spec/schedule.hpp"
#include "runtime/call/shape.hpp"
#include "templates/abi/arguments.h"

namespace attnjit::runtime::hopper {

// For a grid of so many blocks. The order changes no bit of the results.
kernel::OrderedTiles ordered_tiles(const Shape& shape, const generator::Schedule& schedule,
                                   std::int64_t blocks);

}  // namespace attnjit::runtime::hopper
