#include "tools/emulator/parser/tokens.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "tools/emulator/fault.hpp"

namespace attnjit::emulator {
namespace {

bool is_word_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '$' || c == '%' ||
         c == '.';
}

std::size_t token_length(std::string_view text) {
  if (text.starts_with('"')) return std::min(text.find('"', 1), text.size() - 1) + 1;
  std::size_t length = 0;
  while (length < text.size()) {
    if (text.substr(length, 2) == "::") {
      length += 2;
    } else if (is_word_character(text[length])) {
      ++length;
    } else {
      break;
    }
  }
  return std::max<std::size_t>(length, 1);
}

}  // namespace

int first_number_in(std::string_view text) {
  int number = 0;
  text.remove_prefix(std::min(text.find_first_of("0123456789"), text.size()));
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

void Tokens::skip_space() {
  while (!rest_.empty()) {
    std::size_t length = 1;
    if (rest_.starts_with("//")) {
      length = std::min(rest_.find('\n'), rest_.size());
    } else if (rest_.starts_with("/*")) {
      length = std::min(rest_.find("*/"), rest_.size() - 2) + 2;
    } else if (std::isspace(static_cast<unsigned char>(rest_.front())) == 0) {
      return;
    }
    line_ += static_cast<int>(std::count(rest_.begin(), rest_.begin() + length, '\n'));
    rest_.remove_prefix(length);
  }
}

void Tokens::scan() {
  skip_space();
  current_ = rest_.substr(0, token_length(rest_));
  rest_.remove_prefix(current_.size());
}

bool Tokens::at_number() const {
  return current_ == "-" ||
         (!current_.empty() && std::isdigit(static_cast<unsigned char>(current_.front())) != 0);
}

std::string_view Tokens::next() {
  if (current_.empty()) fail("more text");
  const std::string_view token = current_;
  scan();
  return token;
}

void Tokens::expect(std::string_view token) {
  if (!accept(token)) fail(token);
}

std::int64_t Tokens::number() {
  const bool negative = accept("-");
  std::string_view digits = current_;
  const bool hex = digits.size() > 2 && digits[0] == '0' &&
                   std::string_view("xXfFdD").find(digits[1]) != std::string_view::npos;
  if (hex) digits.remove_prefix(2);
  if (digits.ends_with('U')) digits.remove_suffix(1);
  std::uint64_t value = 0;
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value, hex ? 16 : 10);
  if (stop != end || error != std::errc()) fail("a number");
  scan();
  return static_cast<std::int64_t>(negative ? -value : value);
}

bool Tokens::accept(std::string_view token) {
  if (current_ != token) return false;
  scan();
  return true;
}

void Tokens::skip_past(std::string_view token) {
  while (next() != token) {
  }
}

void Tokens::skip_line() {
  for (const int start = line_; line_ == start && !current_.empty();) scan();
}

void Tokens::skip_block() {
  skip_past("{");
  for (int depth = 1; depth > 0;) {
    const std::string_view token = next();
    depth += token == "{" ? 1 : token == "}" ? -1 : 0;
  }
}

void Tokens::fail(std::string_view expected) const {
  throw Fault(CUDA_ERROR_INVALID_PTX, "PTX line {}: expected {}, found '{}'", line_, expected,
              current_);
}

}  // namespace attnjit::emulator
