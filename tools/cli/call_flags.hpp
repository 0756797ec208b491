// The flags that describe a call, which several commands share.
#pragma once

#include <CLI/CLI.hpp>
#include <optional>

#include "runtime/call/call_description.hpp"

namespace attnjit::cli {

// Those that need no tensor.
void add_score_flags(CLI::App& command, Attention& call);

void add_family_flag(CLI::App& command, std::string& family);

// Both of those, and the sizes and tensors.
void add_call_flags(CLI::App& command, runtime::CallDescription& call);

CLI::Option* add_build_flag(CLI::App& command, std::optional<Sampling>& sampling, const char* help);

}  // namespace attnjit::cli
