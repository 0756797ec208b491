// Block lists for tests, and functions in CUDA C++ with twins in float64 for the reference.
#pragma once

#include <functional>

#include "tests/support/attention.hpp"

namespace attnjit::testing {

enum class Listed { no, partial, full };

// Of one batch entry, head, block of queries and block of keys.
using BlockChoice = std::function<Listed(std::int64_t, std::int64_t, std::int64_t, std::int64_t)>;

// At the inputs' block size. Each row is shuffled, no wider than the longest needs, and has bad
// indices past its count.
void add_lists(reference::Inputs& inputs, std::int64_t batch, std::int64_t heads,
               const BlockChoice& choose);

struct Position {
  std::int64_t b, h, q_idx, kv_idx;
};

void add_mask(reference::Inputs& inputs, const std::string& text,
              const std::function<bool(Position)>& twin);

// The reference takes the twin's slope from differences.
void add_score(reference::Inputs& inputs, const std::string& text,
               const std::function<double(double, Position)>& twin);

}  // namespace attnjit::testing
