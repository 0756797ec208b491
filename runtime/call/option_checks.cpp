#include "runtime/call/option_checks.hpp"

#include <fmt/ranges.h>

#include "runtime/call/options.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

// It takes a row's parts by value, so that only a bad call pays for making them.
template <class Number, class Found>
[[noreturn, gnu::cold, gnu::noinline]] void refuse_option(std::string_view name,
                                                          std::string_view words, Number least,
                                                          Number most, Found found) {
  refuse("{}: expected {}, found {}", name, fmt::format(fmt::runtime(words), least, most), found);
}

template <class Row, class Found>
void require_in_range(const Row& option, bool is_in_range, Found found) {
  if (!is_in_range)
    refuse_option(option.name, option.range.words, option.range.least, option.range.most, found);
}

void check_range(const IntegerOption& option, std::int64_t value) {
  require_in_range(option, option.range.has(value), value);
}

void check_range(const RealOption& option, const std::optional<float>& value) {
  require_in_range(option, option.range.has(*value), *value);
}

void check_range(const RateOption& option, float value) {
  require_in_range(option, option.range.has(value), value);
}

void check_range(const PairOption& option, const PairValue<const std::int64_t>& pair) {
  require_in_range(option, option.range.has(pair.first) && option.range.has(pair.second),
                   std::pair(pair.first, pair.second));
}

template <class Enum>
void check_range(const ChoiceOption& option, const Enum& value) {
  const auto number = static_cast<std::int64_t>(value);
  require_in_range(option, option.range.has(number), number);
}

// The other types have no range.
template <class Row, class Value>
void check_range(const Row& /*option*/, const Value& /*value*/) {}

}  // namespace

// Every call comes through here. Flattened, it is one test for each option that is not set.
[[gnu::flatten]] generator::Features features_of_options(const Attention& call) {
  generator::Features features;
  for_each_option(call, [&](const auto& option, const auto& value) {
    if (!is_set(value)) return;
    check_range(option, value);
    features = features | option.feature;
  });
  return features;
}

}  // namespace attnjit::runtime
