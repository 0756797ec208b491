// The types that a row of options.hpp can have. An interface has one converter for each, which it
// picks by overloading.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "attnjit/attnjit.hpp"
#include "generator/spec/features.hpp"

namespace attnjit::runtime {

// Inclusive bounds. By default, every finite number.
template <class Number>
struct Range {
  Number least = std::numeric_limits<Number>::lowest();
  Number most = std::numeric_limits<Number>::max();
  std::string_view words = "a finite number";  // after "expected"; {0} and {1} are the bounds

  [[nodiscard]] constexpr bool has(Number number) const {
    return number >= least && number <= most;
  }
};

enum class OptionType { flag, integer, real, rate, pair, choice, out_dtype, code, family };

template <OptionType, class Number = std::int64_t>
struct Option {
  std::string_view name;               // in manifests; the flag has hyphens for its underscores
  std::string_view python_name{name};  // among the binding's arguments
  std::string_view help;               // of the flag
  Range<Number> range{};
  // A choice's names, for the enum's values from one on, or the names of a pair's two parts.
  std::span<const std::string_view> words{};
  bool one_serves_both = false;   // whether a pair may be typed as a single number
  generator::Features feature{};  // that it turns on, if it is set
  std::string_view sample;        // a usual value that is not the default, in JSON
};

// Beside each is the value that for_each_option gives with it.
using FlagOption = Option<OptionType::flag>;           // bool
using IntegerOption = Option<OptionType::integer>;     // std::int64_t, zero by default
using RealOption = Option<OptionType::real, float>;    // std::optional<float>
using RateOption = Option<OptionType::rate, float>;    // float, zero by default
using PairOption = Option<OptionType::pair>;           // PairValue
using ChoiceOption = Option<OptionType::choice>;       // an enum, zero by default
using OutDtypeOption = Option<OptionType::out_dtype>;  // the call, as it goes by q and out
using CodeOption = Option<OptionType::code>;           // std::string
using FamilyOption = Option<OptionType::family>;       // std::string_view

template <class Integer>  // which is const if the call is
struct PairValue {
  Integer& first;
  Integer& second;
  std::int64_t by_default;  // of both
};

template <class Integer>
PairValue(Integer&, Integer&, std::int64_t) -> PairValue<Integer>;

// Whether a value is not its option's default.
template <class Value>
constexpr bool is_set(const Value& value) {
  return value != Value{};
}

inline bool is_set(const std::string& code) { return !code.empty(); }

template <class Integer>
constexpr bool is_set(const PairValue<Integer>& pair) {
  return pair.first != pair.by_default || pair.second != pair.by_default;
}

inline bool is_set(const Attention& call) {
  return call.out.dtype == DType::f32 && call.q.dtype != DType::f32;
}

// Of a value that is valid and set.
template <class Enum>
std::string_view word_of(const ChoiceOption& option, Enum value) {
  return option.words[static_cast<std::size_t>(value) - 1];
}

template <class Enum>
void choose(Enum& value, std::size_t index_of_word) {
  value = static_cast<Enum>(index_of_word + 1);
}

}  // namespace attnjit::runtime
