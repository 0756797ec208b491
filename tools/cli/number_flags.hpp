// Flags that take whole numbers.
#pragma once

#include <CLI/CLI.hpp>
#include <charconv>

#include "runtime/call/shape.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::cli {

// CLI11 would read 010 as octal, and wrap a negative number.
template <class Number>
Number parse_number(std::string_view flag, std::string_view text, Number least, Number most) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least || value > most) {
    runtime::refuse("{}: expected {}, found '{}'", flag,
                    runtime::text_of_whole_numbers(least, most), text);
  }
  return value;
}

template <class Target>
void add_count(CLI::App& command, const std::string& flag, Target& target, const std::string& help,
               std::int64_t most = runtime::kLongestSequence) {
  const auto parse = [&target, flag, most](const std::string& text) {
    target = parse_number(flag, text, 1, static_cast<int>(most));
  };
  command.add_option_function<std::string>(flag, parse, help)->type_name("N");
}

}  // namespace attnjit::cli
