// What the table of options says about one call.
#pragma once

#include "attnjit/attnjit.hpp"
#include "generator/spec/features.hpp"

namespace attnjit::runtime {

// Those that its options turn on, each taken alone. Throws std::invalid_argument for an option that
// is out of its range.
generator::Features features_of_options(const Attention& call);

}  // namespace attnjit::runtime
