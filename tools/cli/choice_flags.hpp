// Flags that take one of several words, spelt as a manifest may spell them.
#pragma once

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <vector>

#include "runtime/call/choice.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::cli {

// Its index.
inline std::size_t parse_choice(std::string_view flag, std::span<const std::string_view> words,
                                std::string_view text) {
  try {
    return runtime::index_of_choice(words, text, fmt::format("'{}'", text));
  } catch (const std::invalid_argument& error) {
    runtime::refuse("{}: {}", flag, error.what());
  }
}

inline std::string text_of_choices(std::span<const std::string_view> words) {
  return fmt::format("{{{}}}", fmt::join(words, ","));
}

// Calls set(index, word). The words must be constants.
template <class Set>
CLI::Option* add_choice(CLI::App& command, const std::string& flag,
                        const std::vector<std::string_view>& words, const std::string& help,
                        Set set) {
  const auto parse = [flag, words, set](const std::string& text) {
    const std::size_t index = parse_choice(flag, words, text);
    set(index, words[index]);
  };
  return command.add_option_function<std::string>(flag, parse, help)
      ->type_name(text_of_choices(words));
}

}  // namespace attnjit::cli
