// Random data for a call of which only the sizes and options are known.
#pragma once

#include "runtime/reference/reference.hpp"

namespace attnjit::reference {

// Masks hide one element in eight, packed sequences are equally long, pages are shuffled, and every
// key is in use. The contiguous tensors suit the kernels that the call's own would get. For that,
// the keys may grow to a multiple of eight. Block lists and the functions' tensors are the call's
// own, where it has their data.
Inputs random_inputs(const Attention& call, bool backward);

// Likewise, with few enough rows that the reference can check every result in about a second.
Inputs small_random_inputs(const Attention& call, bool backward);

// Standard normal values, by name, for each input that can have a tangent.
Tensors random_tangents(const Inputs& inputs, std::uint64_t seed = 0);

}  // namespace attnjit::reference
