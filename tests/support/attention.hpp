// Runs real kernels and holds them to the float64 reference.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>

#include "tools/reference/reference.hpp"

namespace attnjit::testing {

struct Case {
  std::int64_t batch = 1;
  std::int64_t queries = 70;
  std::int64_t keys = 300;
  std::int64_t heads = 1;
  std::int64_t key_heads = 1;
  std::int64_t head_size = 64;
  DType dtype = DType::bf16;
  Causal causal = Causal::none;
  std::optional<float> scale{};
  std::uint64_t seed = 0;

  // Standard normal values.
  [[nodiscard]] reference::Inputs inputs() const;
};

// Replaces each element by change(row, column, old value).
void refill(reference::HostTensor& tensor,
            const std::function<float(std::int64_t, std::int64_t, float)>& change);

// How tensors lie in their buffers. Gaps hold NaN, and must still hold it afterwards.
struct Placement {
  std::array<int, 3> order{0, 1, 2};  // the outer axes, slowest first
  std::int64_t gap = 0;               // elements after each axis; a multiple of 8
};

reference::Outputs run(const reference::Inputs& inputs, const std::string& schedule = "",
                       const Placement& placement = {});

// Every element must be within its rounding bound.
reference::Comparison check(const reference::Inputs& inputs, const reference::Outputs& outputs);

// For ordinary data: the error must also be no more than rounding gives on average.
void check_closely(const reference::Inputs& inputs, const reference::Outputs& outputs);

}  // namespace attnjit::testing
