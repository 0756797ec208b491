// Wraps a user's functions so that templates can call them as Config::Functions.
#pragma once

#include "generator/emit/config.hpp"
#include "generator/emit/source_text.hpp"

namespace attnjit::generator {

// The files that the compiler's messages place the user's text in.
inline constexpr std::string_view kMaskFile = "mask function";
inline constexpr std::string_view kScoreFile = "score function";

// Does nothing for a variant that has none.
void add_functions(SourceText& source, Config& config, const Variant& variant);

}  // namespace attnjit::generator
