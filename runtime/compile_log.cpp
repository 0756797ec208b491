#include "runtime/compile_log.hpp"

#include <charconv>
#include <sstream>

namespace attnjit::runtime {
namespace {

int number_before(std::string_view log, std::string_view words) {
  const auto end = log.find(words);
  if (end == std::string_view::npos || end == 0) return 0;
  const auto start = log.find_last_not_of("0123456789", end - 1) + 1;
  int number = 0;
  std::from_chars(log.data() + start, log.data() + end, number);
  return number;
}

}  // namespace

Resources read_compile_log(std::string_view log) {
  Resources resources;
  std::istringstream lines{std::string(log)};
  for (std::string line; std::getline(lines, line);) {
    const auto has = [&](const char* words) { return line.find(words) != std::string::npos; };
    // ptxas files its notes on wgmma and setmaxnreg, numbered C75xx, under "info".
    if (has("Potential Performance Loss") || has("(C75") || has("warning")) {
      resources.warnings.push_back(line);
    } else if (has(" Used ")) {
      resources.registers = number_before(line, " registers");
    } else if (has(" bytes stack frame")) {
      resources.stack_bytes += number_before(line, " bytes stack frame");
      resources.spilled_bytes += number_before(line, " bytes spill stores");
    }
  }
  return resources;
}

}  // namespace attnjit::runtime
