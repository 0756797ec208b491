// What the compiler reports: about a cubin, and about a user's functions.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace attnjit::runtime {

struct Resources {
  int registers = 0;
  int stack_bytes = 0;
  int spilled_bytes = 0;
  std::vector<std::string> warnings;  // such as serialised wgmma
};

Resources read_compile_log(std::string_view log);

// The first errors in the user's own text, each with its line and a mark under its place. An error
// that the text causes elsewhere stands in if there is none.
std::string function_errors(std::string_view log);

}  // namespace attnjit::runtime
