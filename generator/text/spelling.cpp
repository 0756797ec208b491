#include "generator/text/spelling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>
#include <vector>

namespace attnjit::generator {
namespace {

// The fewest letters to insert, delete or replace.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = std::exchange(diagonal, row[i]) + (letter == to[i - 1] ? 0 : 1);
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string result(text);
  std::transform(result.begin(), result.end(), result.begin(),
                 [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return result;
}

std::string suggestion(std::string_view found, std::span<const std::string_view> words) {
  constexpr std::size_t kLongestWord = 40;
  const std::string typed = lower_case(found.substr(0, kLongestWord));
  std::string_view nearest;
  std::size_t least = typed.size() / 2 + 1;
  for (const std::string_view word : words) {
    if (const std::size_t distance = edit_distance(typed, word); distance < least) {
      least = distance;
      nearest = word;
    }
  }
  return nearest.empty() ? "" : fmt::format(" (did you mean '{}'?)", nearest);
}

}  // namespace attnjit::generator
