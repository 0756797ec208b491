// Words as users type them: in either case, or a little wrong.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace attnjit::generator {

std::string lower_case(std::string_view text);

// " (did you mean 'this'?)" with the nearest of the words, or nothing if none is near.
std::string suggestion(std::string_view found, std::span<const std::string_view> words);

}  // namespace attnjit::generator
