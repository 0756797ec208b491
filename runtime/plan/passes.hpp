// Which kernels a call runs.
#pragma once

#include "generator/spec/kernel.hpp"
#include "runtime/call/shape.hpp"

namespace attnjit::runtime {

using generator::Passes;

// A bias's gradient is summed over whichever of queries and keys it broadcasts along, and each
// case has its own way.
enum class BiasGradient { none, per_score, per_key, per_query, any };

BiasGradient gradient_kind_of(const View& bias);

struct WantedGradients {
  bool q = true;
  bool k = true;
  bool v = true;
  BiasGradient bias = BiasGradient::none;
  bool sinks = false;
  bool copy_of_grad_out = false;  // an aligned one, in the inputs' type
  bool tensors = false;           // any that the score function reads
  bool correction = true;         // of dQ, if the variant has one
  bool row_gradients = false;     // of a number added to all of a row's scores

  [[nodiscard]] bool bias_is(BiasGradient kind) const {
    return bias == kind || bias == BiasGradient::any;
  }

  // Whether any is a sum over what the other passes leave for each query or key.
  [[nodiscard]] bool has_sums() const {
    return bias_is(BiasGradient::per_key) || bias_is(BiasGradient::per_query) || sinks;
  }
};

// All that the call has.
WantedGradients every_gradient(const Shape& shape);

Passes forward_passes(const generator::Variant& variant,
                      const generator::Overrides& overrides = {});
Passes backward_passes(const generator::Variant& variant, const WantedGradients& wanted,
                       const generator::Overrides& overrides = {});
Passes jvp_passes(const generator::Variant& variant);
Passes double_backward_passes(const generator::Variant& variant, const WantedGradients& wanted);

// One of those four.
Passes passes_of(generator::Stage stage, const generator::Variant& variant,
                 const WantedGradients& wanted, const generator::Overrides& overrides = {});

}  // namespace attnjit::runtime
