// A validated call. Validation allocates nothing unless it throws std::invalid_argument.
#pragma once

#include <array>
#include <cstdint>

#include "attnjit/attnjit.hpp"
#include "generator/variant.hpp"

namespace attnjit::runtime {

// Kernels index with 32-bit integers, and add lengths to each other.
inline constexpr std::int64_t kLongestSequence = std::int64_t{1} << 29;

// The sizes and options of a call, which is all that choosing a kernel needs.
struct Shape {
  std::int64_t batch = 0;
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  std::int64_t head_size = 0;
  std::int64_t value_size = 0;
  DType dtype = DType::f16;
  Causal causal = Causal::none;
  float scale = 1;

  [[nodiscard]] bool has_no_output() const { return batch == 0 || queries == 0 || heads == 0; }
  [[nodiscard]] generator::Variant variant(generator::Architecture architecture) const;
  [[nodiscard]] int bucket() const;
};

// Where a tensor lies. Strides count bytes, and are zero along an axis of size one.
struct View {
  const char* name = "";
  const void* data = nullptr;  // null for a tensor that is absent or has no elements
  std::int64_t bytes = 0;      // from the first element to the end of the last
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t row_stride = 0;
};

struct Problem {
  Shape shape;
  View q, k, v, out, lse;

  [[nodiscard]] std::array<const View*, 5> views() const { return {&q, &k, &v, &out, &lse}; }
};

// Looks only at the types and sizes of q, k and v, and at the options.
Shape shape_of(const Attention& call);

Problem problem_of(const Attention& call, const Shape& shape);

}  // namespace attnjit::runtime
