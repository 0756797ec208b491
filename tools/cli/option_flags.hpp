// The flags of a call that need no tensor.
#pragma once

#include <CLI/CLI.hpp>

#include "attnjit/attnjit.hpp"

namespace attnjit::cli {

// One for each row of runtime/call/options.hpp, and those for dropout's state and for scalars.
void add_option_flags(CLI::App& command, Attention& call);

}  // namespace attnjit::cli
