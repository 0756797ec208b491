// What can be told about a function's text without compiling it.
#pragma once

#include <string_view>

namespace attnjit::generator {

bool is_in_word(char c);

// Removes and returns the next word, number or other character, passing over white space and
// comments. Empty at the end.
std::string_view take_token(std::string_view& text);

// About how deep a parser has to descend. Each open bracket is a level, and so is each link in a
// chain of prefix operators, casts, conditionals, assignments, labels or nested statements.
int nesting_of(std::string_view text);

}  // namespace attnjit::generator
