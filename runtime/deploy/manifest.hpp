// A file that lists calls in users' terms. docs/manifests.md describes the format.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "runtime/call/call_description.hpp"

namespace attnjit::runtime {

// With its lists multiplied out. Throws std::invalid_argument, naming the line, the call and the
// field, unless every call is valid.
std::vector<CallDescription> parse_manifest(std::string_view bytes);

// Likewise, naming the file too. A cache's directory gives the calls that its kernels serve.
std::vector<CallDescription> read_manifest(const std::filesystem::path& file);

// Those that a call lists. An option for a whole manifest adds `for_all`, but passes over any that
// the call cannot have.
generator::StageSet wanted_stages(const CallDescription& call, generator::StageSet for_all,
                                  generator::Architecture architecture);

}  // namespace attnjit::runtime
