#include "runtime/cuda/compile_log.hpp"

#include <charconv>
#include <sstream>

#include "generator/emit/function_source.hpp"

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

std::string function_errors(std::string_view log) {
  constexpr int kMostErrors = 3;
  std::string own;
  std::string first;
  int errors = 0;
  // A blank line ends each diagnostic.
  for (std::string_view rest = log; !rest.empty() && errors < kMostErrors;) {
    const std::string_view diagnostic = rest.substr(0, rest.find("\n\n"));
    rest.remove_prefix(std::min(diagnostic.size() + 2, rest.size()));
    if (diagnostic.substr(0, diagnostic.find('\n')).find("error") == std::string_view::npos)
      continue;
    const std::string text = fmt::format("\n{:.1000}", diagnostic);
    if (first.empty()) first = text;
    if (!diagnostic.starts_with(generator::kMaskFile) &&
        !diagnostic.starts_with(generator::kScoreFile))
      continue;
    own += text;
    ++errors;
  }
  return "expected functions that compile as CUDA C++, found:" +
         (!own.empty()     ? own
          : !first.empty() ? first
                           : fmt::format("\n{:.1000}", log));
}

}  // namespace attnjit::runtime
