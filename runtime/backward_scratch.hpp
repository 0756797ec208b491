// The backward's workspace.
#pragma once

#include "runtime/grid.hpp"
#include "runtime/problem.hpp"

namespace attnjit::runtime {

// The grid's part comes first, and then these tensors.
struct BackwardScratch {
  // `layout` is the worst that the kernels take.
  BackwardScratch(const Shape& shape, const GradientViews& gradients, Layout layout,
                  void* workspace);

  GridWorkspace grid;
  View terms, grad_out, sink_gradients, row_gradients, key_gradients, bias_parts, partial_dq,
      bias_copy, tensor_sums;
  std::size_t bytes;
};

inline std::int64_t elements_in(const View& contiguous) {
  return contiguous.bytes / generator::bytes_of(contiguous.dtype);
}

}  // namespace attnjit::runtime
