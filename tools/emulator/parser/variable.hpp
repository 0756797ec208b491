#pragma once

#include <cstddef>
#include <string>

#include "tools/emulator/parser/tokens.hpp"

namespace attnjit::emulator {

// ".align 8 .b8 name[64]"; an array of unstated length has no bytes.
struct Variable {
  explicit Variable(Tokens& tokens);

  // Appends the variable to a space that is `used` bytes long, and returns its offset.
  std::size_t place_in(std::size_t& used) const;

  std::string name;
  std::size_t alignment = 0;
  std::size_t element_bytes = 0;
  std::size_t bytes = 0;
};

}  // namespace attnjit::emulator
