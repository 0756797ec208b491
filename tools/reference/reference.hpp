// Attention and its gradients by their definitions, in float64, and how far a result is from them.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include "attnjit/attnjit.hpp"
#include "tools/reference/host_tensor.hpp"

namespace attnjit::reference {

struct Inputs {
  Tensors tensors;      // by the names of runtime/tensor_names.hpp; grad_out asks for gradients
  Attention options{};  // its tensors are not used

  HostTensor& operator[](const std::string& name) { return tensors[name]; }
  const HostTensor& operator[](const std::string& name) const { return tensors.at(name); }

  // Null if it is absent.
  [[nodiscard]] const HostTensor* find(const std::string& name) const;
};

struct Comparison {
  double relative_error = 0;  // |out - expected| / |expected|, over the finite elements compared
  double gradient_error = 0;  // the same, for the worst of grad_q, grad_k and grad_v
  std::string fault;          // the first element that rounding cannot explain; empty if none
};

// Under dropout, `outputs` must hold the `keep` mask. It compares everything, or only out, lse and
// grad_q in about `most_rows` rows spread over all heads.
Comparison compare(const Inputs& inputs, const Tensors& outputs,
                   std::int64_t most_rows = std::numeric_limits<std::int64_t>::max());

}  // namespace attnjit::reference
