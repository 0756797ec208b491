// The fields of a manifest's calls, and what each does to a description.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string_view>

#include "runtime/call/call_description.hpp"

namespace attnjit::runtime {

struct ManifestField {
  // Throws std::invalid_argument.
  std::function<void(CallDescription&, const nlohmann::json&)> set;
  bool takes_list = false;  // as one value, so that only a list of lists multiplies out
};

// Throws std::invalid_argument for a name that none has.
ManifestField field_named(std::string_view name);

}  // namespace attnjit::runtime
