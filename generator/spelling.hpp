// Help with a word that a user got wrong.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace attnjit::generator {

// " (did you mean 'this'?)" with the nearest of the words, or nothing if none is near.
std::string suggestion(std::string_view found, std::span<const std::string_view> words);

}  // namespace attnjit::generator
