// A neighbourhood as flags and manifests give it. Bad input throws std::invalid_argument.
#pragma once

#include <string_view>

#include "attnjit/neighbourhood.hpp"
#include "runtime/call/call_description.hpp"

namespace attnjit::grids {

// Such as "grid=30x48x80,window=18x24x24,text_after=256".
Neighbourhood parse_neighbourhood(std::string_view text);

// Builds the mask at the call's block size, and gives the call its function.
NeighbourhoodMask add_mask_function(const Neighbourhood& sizes, Attention& call);

// Also gives it the lists and the lengths. Its other options must be set by then.
void add_neighbourhood(std::string_view text, runtime::CallDescription& call);

}  // namespace attnjit::grids
