// The options of runtime/call/options.hpp, as the fields of a manifest's call.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "attnjit/attnjit.hpp"

namespace attnjit::runtime {

// Sets the option of this name. Throws std::invalid_argument for a value that it cannot take.
void read_option(std::string_view name, const nlohmann::json& given, Attention& call);

// Adds a field for each option that a valid call sets.
void write_options(const Attention& call, nlohmann::json& entry);

}  // namespace attnjit::runtime
