// The backward's workspace.
#pragma once

#include "runtime/call/problem.hpp"
#include "runtime/launch/common_keys.hpp"
#include "runtime/launch/grid.hpp"
#include "runtime/launch/restored_statistics.hpp"

namespace attnjit::runtime {

// The grid's part comes first, and then these tensors.
struct BackwardScratch {
  // `layout` is the worst that the kernels take.
  BackwardScratch(const Shape& shape, const GradientViews& gradients, Layout layout, bool from_lse,
                  void* workspace);

  GridWorkspace grid;
  View terms, grad_out, sink_gradients, row_gradients, key_gradients, bias_parts, partial_dq,
      bias_copy, tensor_sums;
  CommonKeys common_keys;
  RestoredStatistics restored;
  std::size_t bytes;
};

inline std::int64_t elements_in(const View& contiguous) {
  return contiguous.bytes / generator::bytes_of(contiguous.dtype);
}

}  // namespace attnjit::runtime
