#include "generator/spec/pass.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>
#include <vector>

namespace attnjit::generator {

Pass parse_pass(std::string_view name) {
  std::vector<std::string_view> names;
  for (const PassRow& row : kPasses) {
    if (row.name == name) return row.pass;
    names.push_back(row.name);
  }
  throw std::invalid_argument(
      fmt::format("unknown pass '{}'; the passes are {}", name, fmt::join(names, ", ")));
}

}  // namespace attnjit::generator
