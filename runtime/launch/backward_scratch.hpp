// The backward's workspace.
#pragma once

#include "runtime/call/problem.hpp"
#include "runtime/launch/common_keys.hpp"
#include "runtime/launch/launcher.hpp"
#include "runtime/launch/ordered_blocks.hpp"
#include "runtime/launch/restored_statistics.hpp"

namespace attnjit::runtime {

class BackwardScratch {
  Scratch scratch_;

 public:
  // `layout` is the worst that the kernels take.
  BackwardScratch(const Shape& shape, const GradientViews& gradients, Layout layout, bool from_lse,
                  void* workspace);

  [[nodiscard]] std::size_t bytes() const { return scratch_.bytes(); }

  TileWorkspace tiles;
  FamilyWorkspaces families;
  ResultParts parts;
  View fused_sums, terms, grad_out, sink_gradients, row_gradients, key_gradients, tensor_sums;
  OrderedBlocks ordered;
  CommonKeys common_keys;
  RestoredStatistics restored;
};

// Among how many blocks the fused backward may split the queries of each key head.
std::int64_t most_query_splits(const Shape& shape);

inline std::int64_t elements_in(const View& contiguous) {
  return contiguous.bytes / generator::bytes_of(contiguous.dtype);
}

}  // namespace attnjit::runtime
