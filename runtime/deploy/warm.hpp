// Compiles calls' kernels ahead of time.
#pragma once

#include <filesystem>
#include <span>

#include "attnjit/cache.hpp"
#include "runtime/call/call_description.hpp"

namespace attnjit::runtime {

// As attnjit::warm does. If the calls come from a manifest, errors name it and the call's number.
Warming warm_calls(std::span<const CallDescription> calls, const WarmOptions& options,
                   const std::filesystem::path& manifest = {});

}  // namespace attnjit::runtime
