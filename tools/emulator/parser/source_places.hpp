// Turns PTX's .file and .loc directives into text such as "tma.cuh:12 < tile.cuh:34".
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "tools/emulator/parser/tokens.hpp"

namespace attnjit::emulator {

class SourcePlaces {
 public:
  // Files are declared after the code that refers to them, so this reads ahead for them.
  explicit SourcePlaces(std::string_view ptx);

  // Reads what follows ".loc".
  void read_location(Tokens& tokens);

  [[nodiscard]] std::string current(int ptx_line) const;

 private:
  using Location = std::array<std::int64_t, 3>;  // file, line, column

  std::map<std::int64_t, std::string> files_;
  std::map<Location, std::string> latest_;  // each location's text when it was last seen
  std::string current_;
};

}  // namespace attnjit::emulator
