// The function that decides a neighbourhood's partial blocks.
#pragma once

#include "runtime/grids/token_grid.hpp"

namespace attnjit::grids {

// Its text and its scalars' names never change, so one kernel serves all sizes.
Functions mask_function(const TokenGrid& grid, const Windows& windows);

}  // namespace attnjit::grids
