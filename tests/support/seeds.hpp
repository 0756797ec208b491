// The seeds of a random test.
#pragma once

#include <numeric>
#include <string>
#include <vector>

#include "runtime/support/process.hpp"

namespace attnjit::testing {

// ATTNJIT_TEST_SEEDS=FIRST,COUNT picks others.
inline std::vector<int> seeds(int usual_count) {
  const std::string setting = runtime::environment("ATTNJIT_TEST_SEEDS");
  std::vector<int> chosen(setting.empty() ? usual_count
                                          : std::stoi(setting.substr(setting.find(',') + 1)));
  std::iota(chosen.begin(), chosen.end(), setting.empty() ? 0 : std::stoi(setting));
  return chosen;
}

}  // namespace attnjit::testing
