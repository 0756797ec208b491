#include "generator/spec/function_tokens.hpp"

#include <algorithm>
#include <initializer_list>
#include <vector>

namespace attnjit::generator {
namespace {

bool is_among(std::string_view token, std::initializer_list<std::string_view> tokens) {
  return std::find(tokens.begin(), tokens.end(), token) != tokens.end();
}

// The depth within one pair of brackets.
struct Nesting {
  int outer = 0;
  bool is_middle = false;
  int links = 0;     // that last until the statement ends
  int prefixes = 0;  // that last until their operand

  [[nodiscard]] int depth() const { return outer + links + prefixes; }

  void take(std::string_view before, std::string_view token, std::string_view after) {
    const bool is_prefix =
        is_among(token, {"!", "~", "+", "-", "*", "&", "not", "compl", "sizeof"});
    const bool ends_cast = token == ")" && is_among(after, {"(", "!", "~"});
    prefixes = is_prefix || ends_cast ? prefixes + 1 : 0;
    const bool assigns = token == "=" && after != "=" && !is_among(before, {"=", "!", "<", ">"});
    // A conditional has one such colon, as a label does.
    const bool is_colon = token == ":" && before != ":" && after != ":";
    if (assigns || is_colon || is_among(token, {"if", "for", "while", "do", "switch"})) ++links;
    if (is_among(token, {";", ",", "}"}) && after != "else") links = 0;
  }
};

}  // namespace

bool is_in_word(char c) {
  return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

std::string_view take_token(std::string_view& text) {
  for (std::size_t gap = 1; gap > 0; text.remove_prefix(std::min(gap, text.size()))) {
    gap = text.starts_with("//")   ? text.find('\n')
          : text.starts_with("/*") ? std::min(text.find("*/", 2), text.size()) + 2
          : text.empty()           ? 0
                                   : text.find_first_not_of(" \t\n");
  }
  const std::size_t word = std::find_if_not(text.begin(), text.end(), is_in_word) - text.begin();
  const std::string_view token = text.substr(0, std::max<std::size_t>(word, 1));
  text.remove_prefix(token.size());
  return token;
}

int nesting_of(std::string_view text) {
  std::vector<Nesting> open(1);
  int deepest = 0;
  std::string_view before;
  for (std::string_view token = take_token(text); !token.empty();) {
    const std::string_view after = take_token(text);
    // A conditional's middle lies between its two signs as between brackets.
    if (is_among(token, {"(", "[", "{", "?"})) {
      open.push_back({.outer = open.back().depth() + 1, .is_middle = token == "?"});
    } else {
      const bool closes = open.back().is_middle ? token == ":" : is_among(token, {")", "]", "}"});
      if (closes && open.size() > 1) open.pop_back();
      open.back().take(before, token, after);
    }
    deepest = std::max(deepest, open.back().depth());
    before = token;
    token = after;
  }
  return deepest;
}

}  // namespace attnjit::generator
