#include "generator/spec/pass.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace attnjit::generator {
namespace {

constexpr std::array<std::string_view, 26> kNames{"forward",      "dq",
                                                  "dkv",          "dk",
                                                  "dv",           "dqkv",
                                                  "dbias",        "dqbias",
                                                  "dkeybias",     "dtensor",
                                                  "row_terms",    "restore_statistics",
                                                  "common_keys",  "list_tiles",
                                                  "link_blocks",  "list_runs",
                                                  "find_runs",    "build_blocks",
                                                  "evaluate",     "round_sums",
                                                  "sum",          "add_groups",
                                                  "merge",        "merge_splits",
                                                  "dropout_mask", "advance_dropout"};

}  // namespace

std::string_view name_of(Pass pass) { return kNames.at(static_cast<std::size_t>(pass)); }

Pass parse_pass(std::string_view name) {
  const auto* const found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end()) {
    throw std::invalid_argument(
        fmt::format("unknown pass '{}'; the passes are {}", name, fmt::join(kNames, ", ")));
  }
  return static_cast<Pass>(found - kNames.begin());
}

}  // namespace attnjit::generator
