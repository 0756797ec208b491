// The fields of a manifest's calls, and what each does to a description.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "runtime/call/call_description.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {

struct ManifestField {
  std::string_view name;
  void (*set)(CallDescription&, const nlohmann::json&);  // throws std::invalid_argument
  bool takes_list = false;  // as one value, so that only a list of lists multiplies out
};

// Throws std::invalid_argument for a name that none has.
const ManifestField& field_named(std::string_view name);

inline void expect(bool holds, std::string_view expected, const nlohmann::json& value) {
  if (!holds) refuse("expected {}, found {:.80}", expected, value.dump());
}

}  // namespace attnjit::runtime
