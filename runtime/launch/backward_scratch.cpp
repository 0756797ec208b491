#include "runtime/launch/backward_scratch.hpp"

#include <algorithm>

#include "runtime/launch/families/pair.hpp"
#include "runtime/launch/forward.hpp"
#include "runtime/launch/scratch.hpp"
#include "runtime/plan/passes.hpp"
#include "templates/abi/helper_arguments.h"

namespace attnjit::runtime {
namespace {

// The tensors use one kernel::FixedPointSums, one after the other.
View add_tensor_sums(const Shape& shape, const NamedViews& gradients, Scratch& scratch) {
  if (!shape.functions.has_gradient(gradients)) return {};
  std::int64_t most = 0;
  for (const View& gradient : gradients) most = std::max(most, elements_in(gradient));
  return scratch.add(DType::i64, {1, 1, 1, 1, kernel::kFloatExponents + most});
}

}  // namespace

BackwardScratch::BackwardScratch(const Shape& shape, const GradientViews& gradients, Layout layout,
                                 bool from_lse, void* workspace)
    : grid(shape, true, workspace) {
  Scratch scratch(workspace, grid.bytes);
  const auto add = [&](DType dtype, std::int64_t rows, std::int64_t columns) {
    return scratch.add(dtype, {shape.batch, shape.groups, shape.group_heads, rows, columns});
  };
  const BiasGradient bias = gradient_kind_of(gradients.bias);
  terms = add(DType::f32, shape.queries, sizeof(kernel::RowTerms) / sizeof(float));
  if (gradients.out.layout() > layout || gradients.out.dtype != shape.dtype)
    grad_out = add(shape.dtype, shape.queries, shape.value_size);
  if (gradients.sinks) sink_gradients = add(DType::f32, shape.queries, 1);
  // An LSE may cover further keys, and the sum of these keys' gradients is then unknown.
  if (gradients.q && !from_lse && shape.variant({}).has_residue()) common_keys = {shape, scratch};
  if (bias == BiasGradient::per_query || (common_keys && (shape.sinks || gradients.lse)))
    row_gradients = add(DType::f32, shape.queries, 1);
  if (bias == BiasGradient::per_key) key_gradients = add(DType::f32, shape.keys, 1);
  if (bias == BiasGradient::per_score) {
    bias_parts = add_bias_parts(shape, scratch);
    partial_dq = add_partial_dq(shape, scratch);
  }
  bias_copy = add_bias_copy(shape, scratch);
  tensor_sums = add_tensor_sums(shape, gradients.tensors, scratch);
  bytes = scratch.bytes();
  if (!from_lse) return;
  Scratch beyond_both(workspace, std::max(bytes, ForwardScratch(shape, nullptr).bytes));
  restored = {shape, beyond_both};
  bytes = beyond_both.bytes();
}

}  // namespace attnjit::runtime
