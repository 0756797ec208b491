#include "runtime/call/choice.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "generator/text/spelling.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {

std::string plain_spelling(std::string_view word) {
  std::string plain = generator::lower_case(word);
  std::replace(plain.begin(), plain.end(), '-', '_');
  return plain;
}

std::size_t index_of_choice(std::span<const std::string_view> words, std::string_view typed,
                            std::string_view shown) {
  const std::string plain = plain_spelling(typed);
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (plain_spelling(words[i]) == plain) return i;
  }
  refuse("expected one of {}; found {:.80}{}", fmt::join(words, ", "), shown,
         generator::suggestion(typed, words));
}

}  // namespace attnjit::runtime
