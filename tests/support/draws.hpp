// A seeded stream of the choices that random tests make.
#pragma once

#include <random>

#include "tests/support/attention.hpp"

namespace attnjit::testing {

class Draws {
 public:
  using Index = std::int64_t;

  explicit Draws(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t word() { return engine_(); }
  Index between(Index least, Index most) {
    return least + static_cast<Index>(word() % (most - least + 1));
  }
  bool one_in(Index count) { return between(1, count) == 1; }
  Index size_or_one(Index size) { return one_in(3) ? 1 : size; }
  HostTensor noise(DType dtype, const Dims& sizes) {
    return HostTensor::random(dtype, sizes, word());
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace attnjit::testing
