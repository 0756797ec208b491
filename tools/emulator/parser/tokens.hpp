// PTX as words, strings and single punctuation marks, without comments.
#pragma once

#include <cstdint>
#include <string_view>

namespace attnjit::emulator {

// Zero if the text has no digit.
int first_number_in(std::string_view text);

class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) { scan(); }

  // Empty at the end of the text.
  [[nodiscard]] std::string_view peek() const { return current_; }
  [[nodiscard]] int line() const { return line_; }
  [[nodiscard]] bool at_number() const;

  // These throw Fault at the end of the text or on the wrong token.
  std::string_view next();
  void expect(std::string_view token);
  std::int64_t number();  // an integer, or the bits of a float such as 0f3F800000

  bool accept(std::string_view token);
  void skip_past(std::string_view token);
  void skip_line();
  void skip_block();  // past the "}" that matches the next "{"

  [[noreturn]] void fail(std::string_view expected) const;

 private:
  void skip_space();
  void scan();

  std::string_view rest_;
  std::string_view current_;
  int line_ = 1;
};

}  // namespace attnjit::emulator
