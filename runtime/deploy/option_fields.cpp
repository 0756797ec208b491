#include "runtime/deploy/option_fields.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "generator/select/families.hpp"
#include "runtime/call/options.hpp"
#include "runtime/deploy/json_values.hpp"

namespace attnjit::runtime {
namespace {

using nlohmann::json;

void read_field(const FlagOption& /*option*/, const json& given, bool& value) {
  value = flag_value(given);
}

void read_field(const IntegerOption& option, const json& given, std::int64_t& value) {
  value = whole_number(given, option.range.least, option.range.most);
}

void read_field(const RealOption& /*option*/, const json& given, std::optional<float>& value) {
  value = real_number(given);
}

void read_field(const RateOption& /*option*/, const json& given, float& value) {
  expect(given.is_number(), "a number", given);
  // Kernels do not go by the rate, so a manifest may have one too close to 1 for a call.
  const double rate = given.get<double>();
  value = dropout_rate_of(rate < 1 ? std::min(rate, 0.5) : rate);
}

void read_field(const PairOption& option, const json& given, const PairValue<std::int64_t>& pair) {
  expect(given.is_array() ? given.size() == 2 : option.one_serves_both,
         fmt::format("{}[{}]", option.one_serves_both ? "a size, or " : "",
                     fmt::join(option.words, ", ")),
         given);
  const auto part = [&](std::size_t index) {
    return whole_number(given.is_array() ? given[index] : given, option.range.least,
                        option.range.most);
  };
  pair.first = part(0);
  pair.second = part(1);
}

template <class Enum>
void read_field(const ChoiceOption& option, const json& given, Enum& value) {
  choose(value, one_of(option.words, given));
}

void read_field(const OutDtypeOption& /*option*/, const json& given, Attention& call) {
  call.out.dtype = generator::parse_out_dtype(text_value(given));
}

void read_field(const CodeOption& /*option*/, const json& given, std::string& code) {
  code = text_value(given);
  expect(!code.empty(), "CUDA C++", given);
}

void read_field(const FamilyOption& /*option*/, const json& given, std::string_view& name) {
  const std::vector<std::string_view> names = generator::family_names();
  name = names[one_of(names, given)];
}

template <class Row, class Value>
json field_of(const Row& /*option*/, const Value& value) {
  return value;
}

// In the fewest digits, so 0.1 and not 0.10000000149. JSON has no infinity, so that gives null.
json shortest_json(float value) {
  return std::isfinite(value) ? json::parse(fmt::to_string(value)) : json();
}

json field_of(const RealOption& /*option*/, const std::optional<float>& value) {
  return shortest_json(*value);
}

json field_of(const RateOption& /*option*/, float value) { return shortest_json(value); }

json field_of(const PairOption& /*option*/, const PairValue<const std::int64_t>& pair) {
  return json::array({pair.first, pair.second});
}

template <class Enum>
json field_of(const ChoiceOption& option, const Enum& value) {
  return word_of(option, value);
}

json field_of(const OutDtypeOption& /*option*/, const Attention& call) {
  return generator::name_of(call.out.dtype);
}

}  // namespace

void read_option(std::string_view name, const json& given, Attention& call) {
  for_each_option(call, [&](const auto& option, auto&& value) {
    if (option.name == name) read_field(option, given, value);
  });
}

void write_options(const Attention& call, json& entry) {
  for_each_option(call, [&](const auto& option, const auto& value) {
    if (!is_set(value)) return;
    if (json field = field_of(option, value); !field.is_null())
      entry[std::string(option.name)] = std::move(field);
  });
}

}  // namespace attnjit::runtime
