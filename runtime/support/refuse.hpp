#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace attnjit::runtime {

// For bad input. By convention: "name: expected this, found that".
template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw std::invalid_argument(fmt::format(format, std::forward<Arguments>(arguments)...));
}

}  // namespace attnjit::runtime
