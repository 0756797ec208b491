#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace attnjit::runtime {

// For bad input. By convention: "name: expected this, found that".
template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw std::invalid_argument(fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <class Number>
std::string text_of_whole_numbers(Number least, Number most) {
  if (std::cmp_equal(most, INT64_MAX)) return fmt::format("a whole number from {} up", least);
  return fmt::format("a whole number from {} to {}", least, most);
}

}  // namespace attnjit::runtime
