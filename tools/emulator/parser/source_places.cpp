#include "tools/emulator/parser/source_places.hpp"

#include <fmt/format.h>

namespace attnjit::emulator {

SourcePlaces::SourcePlaces(std::string_view ptx) {
  for (Tokens tokens(ptx); !tokens.peek().empty();) {
    if (tokens.next() != ".file") continue;
    const std::int64_t index = tokens.number();
    std::string_view name = tokens.next();
    name = name.substr(1, name.size() - 2);
    // The compiler prefixes its working directory, which means nothing for an embedded file.
    files_[index] = name.substr(name.rfind('/') + 1);
  }
}

void SourcePlaces::read_location(Tokens& tokens) {
  const auto read = [&] { return Location{tokens.number(), tokens.number(), tokens.number()}; };
  const Location location = read();
  std::string text = fmt::format("{}:{}", files_[location[0]], location[1]);
  if (tokens.accept(",")) {
    tokens.skip_past("inlined_at");
    text += " < " + latest_[read()];
  }
  current_ = latest_[location] = text;
}

std::string SourcePlaces::current(int ptx_line) const {
  return current_.empty() ? fmt::format("PTX line {}", ptx_line) : current_;
}

}  // namespace attnjit::emulator
