// Runs real kernels and holds them to the float64 reference.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "generator/spec/variant.hpp"
#include "runtime/reference/reference.hpp"

namespace attnjit::testing {

using reference::HostTensor;
using reference::Tensors;

struct Case {
  std::int64_t batch = 1;
  std::int64_t queries = 70;
  std::int64_t keys = 300;
  std::int64_t heads = 1;
  std::int64_t key_heads = 1;
  std::int64_t head_size = 64;
  std::optional<std::int64_t> value_size{};
  DType dtype = DType::bf16;
  Causal causal = Causal::none;
  Window window{};
  std::optional<float> scale{};
  std::uint64_t seed = 0;
  bool values_in_keys = false;

  // Standard normal values.
  [[nodiscard]] reference::Inputs inputs() const;

  // With grad_out as well.
  [[nodiscard]] reference::Inputs training() const;

  // With every tangent too, for the JVP and the double backward alone.
  [[nodiscard]] reference::Inputs with_tangents() const;
};

HostTensor offsets(const std::vector<std::int64_t>& values);
HostTensor floats(const std::vector<float>& values);

// Each is is_true(index along the last axis but one, index along the last).
HostTensor booleans(const Dims& sizes,
                    const std::function<bool(std::int64_t, std::int64_t)>& is_true);

// Replaces each element by change(row, column, old value).
void refill(HostTensor& tensor,
            const std::function<float(std::int64_t, std::int64_t, float)>& change);

// Makes k and v pools with new values, and gives each query so many random slots of them. About
// one in eight is a hole.
void add_key_indices(reference::Inputs& inputs, std::int64_t count, std::int64_t pages,
                     std::int64_t page_size);

// Puts this value in every slot that no sequence uses: of q, k, v, their tangents, grad_out and
// scales of tokens.
void fill_unused_slots(reference::Inputs& inputs, float value);

// How tensors of four or five axes, the LSE and scales of three axes lie in their buffers. Gaps
// hold NaN, and must still hold it afterwards.
struct Placement {
  std::array<int, 3> order{0, 1, 2};  // the outer axes, slowest first; groups go with heads
  std::int64_t gap = 0;               // elements after each axis
  std::int64_t shift = 0;             // elements before the bias and grad_out
  std::int64_t column_step = 1;       // elements from one column to the next
  std::string only{};                 // if not empty, the one tensor that is placed so
  bool expands_keys = false;  // k and v, whose heads must be equal, have a stride of zero there
};

// That of the GPU or the emulator.
generator::Architecture architecture();

// Whether plain calls go to the Hopper family, as they do unless the environment says otherwise.
bool runs_hopper();

Tensors run(const reference::Inputs& inputs, const std::string& schedule = "",
            const Placement& placement = {});

// Every element must be within its rounding bound.
reference::Comparison check(const reference::Inputs& inputs, const Tensors& outputs);

// For ordinary data: the error must also be no more than rounding gives on average.
void check_closely(const reference::Inputs& inputs, const Tensors& outputs);

bool same_bits(const Tensors& a, const Tensors& b);

}  // namespace attnjit::testing
