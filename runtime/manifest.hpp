// A file that lists calls in users' terms. docs/tuning.md describes the format.
#pragma once

#include <filesystem>
#include <vector>

#include "runtime/call_description.hpp"

namespace attnjit::runtime {

// With its lists multiplied out. Throws std::invalid_argument, naming the file, the call and the
// field, unless every call is valid.
std::vector<CallDescription> read_manifest(const std::filesystem::path& file);

}  // namespace attnjit::runtime
