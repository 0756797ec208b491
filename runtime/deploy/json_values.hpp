// Reads the values in a manifest. Each function throws std::invalid_argument for a wrong one.
#pragma once

#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "runtime/call/choice.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {

inline void expect(bool holds, std::string_view expected, const nlohmann::json& value) {
  if (!holds) refuse("expected {}, found {:.80}", expected, value.dump());
}

inline std::int64_t whole_number(const nlohmann::json& value, std::int64_t least,
                                 std::int64_t most) {
  std::optional<std::int64_t> whole;
  if (value.is_number_float()) {
    // Some programs write 64 as 64.0.
    const double real = value.get<double>();
    if (real == std::floor(real) && std::abs(real) < 0x1p63)
      whole = static_cast<std::int64_t>(real);
  } else if (value.is_number_unsigned() ? value.get<std::uint64_t>() <= INT64_MAX
                                        : value.is_number()) {
    whole = value.get<std::int64_t>();
  }
  expect(whole && *whole >= least && *whole <= most, text_of_whole_numbers(least, most), value);
  return *whole;
}

inline float real_number(const nlohmann::json& value) {
  expect(value.is_number(), "a number", value);
  return value.get<float>();
}

inline std::string text_value(const nlohmann::json& value) {
  expect(value.is_string(), "text", value);
  return value;
}

inline bool flag_value(const nlohmann::json& value) {
  expect(value.is_boolean(), "true or false", value);
  return value;
}

// Its index.
inline std::size_t one_of(std::span<const std::string_view> words, const nlohmann::json& value) {
  return index_of_choice(words, value.is_string() ? value.get<std::string>() : "", value.dump());
}

}  // namespace attnjit::runtime
