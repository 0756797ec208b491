// The backward's workspace.
#pragma once

#include <optional>

#include "runtime/call/problem.hpp"
#include "runtime/launch/backward/common_keys.hpp"
#include "runtime/launch/backward/ordered_blocks.hpp"
#include "runtime/launch/backward/restored_statistics.hpp"
#include "runtime/launch/launcher.hpp"
#include "runtime/launch/tangents.hpp"
#include "runtime/plan/passes.hpp"

namespace attnjit::runtime {

class BackwardScratch {
  Scratch scratch_;

 public:
  // `layout` is the worst that the kernels take.
  BackwardScratch(const Shape& shape, const GradientViews& gradients, Layout layout, bool from_lse,
                  void* workspace);

  // Of the double backward.
  BackwardScratch(const Shape& shape, const GradientViews& gradients, Layout layout,
                  const TangentViews& given, void* workspace);

  [[nodiscard]] std::size_t bytes() const { return scratch_.bytes(); }

  TileWorkspace tiles;
  FamilyWorkspaces families;
  ResultParts parts;
  View fused_sums, terms, grad_out, sink_gradients, row_gradients, key_gradients, tensor_sums;
  OrderedBlocks ordered;
  CommonKeys common_keys;
  RestoredStatistics restored;
  std::optional<TangentOperands> tangents;

 private:
  // What both need.
  BackwardScratch(const Shape& shape, const GradientViews& gradients, Layout layout,
                  void* workspace, bool may_correct);
};

WantedGradients wanted_gradients(const GradientViews& gradients, const BackwardScratch& scratch);

// Among how many blocks the fused backward may split the queries of each key head.
std::int64_t most_query_splits(const Shape& shape);

inline std::int64_t elements_in(const View& contiguous) {
  return contiguous.bytes / generator::bytes_of(contiguous.dtype);
}

}  // namespace attnjit::runtime
