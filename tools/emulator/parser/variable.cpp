#include "tools/emulator/parser/variable.hpp"

#include <algorithm>

namespace attnjit::emulator {

Variable::Variable(Tokens& tokens) {
  std::size_t lanes = 1;
  while (tokens.peek().starts_with('.')) {
    const std::string_view word = tokens.next();
    if (word == ".align") {
      alignment = std::max<std::size_t>(alignment, tokens.number());
    } else if (word.starts_with(".v")) {
      lanes = first_number_in(word);
    } else if (const int bits = first_number_in(word)) {
      element_bytes = bits / 8;
    }
  }
  bytes = lanes * element_bytes;
  alignment = std::max<std::size_t>({alignment, bytes, 1});
  name = tokens.next();
  while (tokens.accept("[")) {
    bytes *= tokens.at_number() ? tokens.number() : 0;
    tokens.expect("]");
  }
}

std::size_t Variable::place_in(std::size_t& used) const {
  const std::size_t offset = (used + alignment - 1) / alignment * alignment;
  used = offset + bytes;
  return offset;
}

}  // namespace attnjit::emulator
