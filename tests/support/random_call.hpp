// Random combinations of features, shapes, layouts and schedules.
#pragma once

#include <string>

#include "tests/support/attention.hpp"

namespace attnjit::testing {

enum class CallKind { usual, custom, decoding, wide, tangents };

struct RandomCall {
  reference::Inputs inputs;
  Placement placement;
  std::string schedule;
  bool is_aligned = true;

  [[nodiscard]] bool trains() const { return inputs.find("grad_out") != nullptr; }
};

RandomCall random_call(std::uint64_t seed, CallKind kind);

}  // namespace attnjit::testing
