// The flags that describe a call, which several commands share.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <optional>

#include "runtime/call/call_description.hpp"

namespace attnjit::cli {

// The sizes, the tensors and the options.
void add_call_flags(CLI::App& command, runtime::CallDescription& call);

CLI::Option* add_build_flag(CLI::App& command, std::optional<Sampling>& sampling, const char* help);

// The command must have its options' flags by then.
CLI::Option* add_neighbourhood_flag(CLI::App& command,
                                    const std::function<void(const std::string&)>& set);

}  // namespace attnjit::cli
