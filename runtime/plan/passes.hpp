// Which kernels a call runs.
#pragma once

#include <array>
#include <span>

#include "generator/select/kernel.hpp"
#include "runtime/call/shape.hpp"

namespace attnjit::runtime {

// A list that never allocates.
class Passes {
 public:
  void add_if(bool wanted, generator::Pass pass) {
    if (wanted) passes_.at(count_++) = pass;
  }

  [[nodiscard]] const generator::Pass* begin() const { return passes_.data(); }
  [[nodiscard]] const generator::Pass* end() const { return passes_.data() + count_; }

 private:
  std::array<generator::Pass, 20> passes_{};
  std::size_t count_ = 0;
};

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
};

// All that the call has.
WantedGradients every_gradient(const Shape& shape);

Passes forward_passes(const generator::Variant& variant,
                      const generator::Overrides& overrides = {});
Passes backward_passes(const generator::Variant& variant, const WantedGradients& wanted,
                       const generator::Overrides& overrides = {});

}  // namespace attnjit::runtime
