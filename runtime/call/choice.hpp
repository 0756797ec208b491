// Choices among words, as users type them in flags and manifests.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace attnjit::runtime {

// In lower case, and with underscores for hyphens: neither difference matters.
std::string plain_spelling(std::string_view word);

// Throws std::invalid_argument if it is none of the words. The message quotes it as `shown`.
std::size_t index_of_choice(std::span<const std::string_view> words, std::string_view typed,
                            std::string_view shown);

}  // namespace attnjit::runtime
