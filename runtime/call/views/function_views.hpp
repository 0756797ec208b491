// A call's mask and score functions, validated: their code, and the values that they read.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "attnjit/custom.hpp"
#include "runtime/call/view.hpp"
#include "templates/abi/function_inputs.h"

namespace attnjit::runtime {

// Views in the order of a code's tensors. Those past its last are absent.
using NamedViews = std::array<View, kernel::kMostFunctionTensors>;

class FunctionViews {
 public:
  FunctionViews() = default;

  // Code that has been seen before costs no allocation.
  explicit FunctionViews(const Functions& functions);

  [[nodiscard]] const generator::SharedCode& code() const { return code_; }
  [[nodiscard]] const NamedViews& tensors() const;

  // Whether the mask function's result can depend on `b`, and on `h`.
  [[nodiscard]] bool masks_by_batch() const { return masks_by_batch_; }
  [[nodiscard]] bool masks_by_head() const { return masks_by_head_; }

  // Kernels clamp each index to an element, so this refuses a tensor that has none.
  void require_elements() const;

  [[nodiscard]] kernel::FunctionInputs inputs() const;

  // Whether the score function reads floats from this tensor.
  [[nodiscard]] bool has_gradient(const View& tensor) const;
  [[nodiscard]] bool has_gradient(const NamedViews& any) const;

  // Checks them against their tensors.
  [[nodiscard]] NamedViews gradients(std::span<const NamedOutput> given) const;

 private:
  generator::SharedCode code_;
  std::optional<NamedViews> tensors_;  // empty, and so free to make, without functions
  std::array<unsigned, kernel::kMostFunctionScalars> scalars_{};
  bool masks_by_batch_ = false;
  bool masks_by_head_ = false;
};

}  // namespace attnjit::runtime
