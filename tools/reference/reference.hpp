// Attention by its definition, in float64, and how far a result is from it.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "attnjit/attnjit.hpp"
#include "tools/reference/host_tensor.hpp"

namespace attnjit::reference {

struct Inputs {
  HostTensor q, k, v;
  Causal causal = Causal::none;
  std::optional<float> scale{};
};

struct Outputs {
  HostTensor out, lse;

  static Outputs unwritten(const Inputs& inputs);
};

struct Comparison {
  double relative_error = 0;  // |out - expected| / |expected|, over the finite elements compared
  std::string fault;          // the first element that rounding cannot explain; empty if none
};

// Compares every row, or about `most_rows` spread over all heads.
Comparison compare(const Inputs& inputs, const Outputs& outputs,
                   std::int64_t most_rows = std::numeric_limits<std::int64_t>::max());

}  // namespace attnjit::reference
