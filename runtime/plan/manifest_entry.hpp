// From a kernel's variant back to users' terms.
#pragma once

#include <array>
#include <nlohmann/json.hpp>

#include "generator/select/generate.hpp"

namespace attnjit::runtime {

// As manifests name the values of generator::Layout.
inline constexpr std::array<std::string_view, 3> kLayoutNames{"aligned", "uneven_heads",
                                                              "unaligned"};

// The fields that a variant tells exactly: its types, head sizes, optional tensors and layout.
nlohmann::json entry_without_values(const generator::Variant& variant,
                                    const generator::Overrides& overrides, generator::Stage stage);

// A call whose warming covers this variant. A number that no kernel bakes in, such as the dropout
// rate, gets its option's sample.
nlohmann::json manifest_entry(const generator::Variant& variant,
                              const generator::Overrides& overrides, generator::Stage stage);

}  // namespace attnjit::runtime
