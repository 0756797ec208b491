// Attention and its derivatives by their definitions, in float64, and how far a result is from
// them.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "attnjit/attnjit.hpp"
#include "runtime/reference/expected.hpp"

namespace attnjit::reference {

// What a call's functions make of one score.
struct FunctionResult {
  double score;  // before them, and then after
  double slope = 1;
  bool is_shown = true;
};

// Fills in the results for one query's keys, given its sequence, its head and its index.
using RowFunctions =
    std::function<void(std::int64_t, std::int64_t, std::int64_t, std::span<FunctionResult>)>;

// The inputs that may have both a gradient and a tangent.
inline constexpr std::array kDifferentiable{"q", "k", "v", "bias", "sinks"};

struct Inputs {
  // By the names of runtime/call/tensor_names.hpp. grad_out asks for the backward, any tangent for
  // the JVP, and both for the double backward too. Its results are tangent_grad_q and so on.
  Tensors tensors;
  Attention options{};  // its tensors are not used, but for the type of `out`
  // The host's twin of the call's; without one, the device runs their text.
  RowFunctions functions{};
  // Whether the call's v is a view of k's first columns. Only the sizes of "v" then count.
  bool values_in_keys = false;
  bool skips_backward = false;  // so that grad_out serves the double backward alone

  HostTensor& operator[](const std::string& name) { return tensors[name]; }
  const HostTensor& operator[](const std::string& name) const { return tensors.at(name); }

  // Null if it is absent.
  [[nodiscard]] const HostTensor* find(const std::string& name) const;

  [[nodiscard]] bool has_tangents() const;
  [[nodiscard]] bool has_backward() const { return find("grad_out") != nullptr && !skips_backward; }
  [[nodiscard]] bool has_double_backward() const {
    return find("grad_out") != nullptr && has_tangents();
  }
};

struct Comparison {
  double relative_error = 0;  // |out - expected| / |expected|, over the finite elements compared
  double gradient_error = 0;  // the same, for the worst of grad_q, grad_k and grad_v
  double tangent_error = 0;   // for tangent_out
  double tangent_gradient_error = 0;  // for the worst of those three gradients' tangents
  std::string fault;  // the first element that rounding cannot explain; empty if none
};

inline constexpr std::int64_t kEveryRow = std::numeric_limits<std::int64_t>::max();

// `outputs` gives the names and sizes, and under dropout the `keep` mask. With tangents it must
// also have the results that their kernels read. This covers everything, or only out, lse, grad_q
// and their tangents in about `most_rows` rows spread over all heads.
Expectations expect(const Inputs& inputs, const Tensors& outputs,
                    std::int64_t most_rows = kEveryRow);

Comparison compare(const Expectations& expectations, const Tensors& outputs);

inline Comparison compare(const Inputs& inputs, const Tensors& outputs,
                          std::int64_t most_rows = kEveryRow) {
  return compare(expect(inputs, outputs, most_rows), outputs);
}

}  // namespace attnjit::reference
