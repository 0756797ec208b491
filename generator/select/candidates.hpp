// The schedules that the tuner tries. Each fits the variant and its architecture.
#pragma once

#include <string>
#include <vector>

#include "generator/spec/variant.hpp"

namespace attnjit::generator {

struct Candidate {
  std::string family;
  std::string schedule;  // with every field

  bool operator==(const Candidate&) const = default;
};

// The default of each family that can serve, the preferred one first. Then that one with each tile
// shape, and with each single change. `forced` names the only family to try, unless it is empty.
std::vector<Candidate> first_candidates(const Variant& variant, int bucket,
                                        std::string_view forced);

// Those that differ from it in one field.
std::vector<Candidate> neighbours_of(const Candidate& candidate, const Variant& variant);

}  // namespace attnjit::generator
