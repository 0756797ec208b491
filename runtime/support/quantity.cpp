#include "runtime/support/quantity.hpp"

#include <charconv>
#include <initializer_list>

#include "generator/text/spelling.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

struct Unit {
  std::initializer_list<std::string_view> spellings;
  double factor;
};

std::int64_t parse_quantity(std::string_view name, std::string_view text, std::string_view expected,
                            std::initializer_list<Unit> units) {
  constexpr double kLargest = 0x1p62;
  const std::string lower = generator::lower_case(text);
  double number = -1;
  std::string_view rest = lower;
  rest.remove_prefix(std::from_chars(rest.begin(), rest.end(), number).ptr - rest.begin());
  if (rest.starts_with(' ')) rest.remove_prefix(1);
  for (const auto& [spellings, factor] : units) {
    const bool is_named = std::find(spellings.begin(), spellings.end(), rest) != spellings.end();
    if (is_named && number >= 0 && number * factor <= kLargest)
      return static_cast<std::int64_t>(number * factor);
  }
  refuse("{}: expected {}, found '{:.80}'", name, expected, text);
}

}  // namespace

std::uint64_t parse_size(std::string_view name, std::string_view text) {
  return parse_quantity(name, text, "a size such as 500M or 2G",
                        {{{"", "b"}, 1},
                         {{"k", "kb", "kib"}, 0x1p10},
                         {{"m", "mb", "mib"}, 0x1p20},
                         {{"g", "gb", "gib"}, 0x1p30},
                         {{"t", "tb", "tib"}, 0x1p40}});
}

// A bare "m" could be minutes or months.
std::chrono::seconds parse_age(std::string_view name, std::string_view text) {
  return std::chrono::seconds(parse_quantity(
      name, text, "an age such as 45min, 12h or 30d",
      {{{"s"}, 1}, {{"min"}, 60}, {{"h"}, 3600}, {{"d", "days"}, 86400}, {{"w"}, 7 * 86400}}));
}

}  // namespace attnjit::runtime
