#include "runtime/launch/backward/backward_scratch.hpp"

#include <algorithm>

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

// Each split of the fused backward writes its own dK and dV, in tiles of 128 keys.
View add_fused_sums(const WorkspaceRequest& request, Scratch& scratch) {
  using generator::round_up;
  const Shape& shape = request.shape;
  const generator::Variant& variant = request.on_hopper;
  if (variant.short_keys == 0 || !variant.fits_dk_and_dv() || shape.dtype == DType::f32) return {};
  const std::int64_t splits = most_query_splits(shape);
  if (splits == 1) return {};
  return scratch.add(DType::f32,
                     {splits, shape.batch, shape.key_heads(), round_up(variant.short_keys, 128),
                      round_up(shape.head_size, 8) + round_up(shape.value_size, 8)});
}

}  // namespace

std::int64_t most_query_splits(const Shape& shape) {
  constexpr std::int64_t kMostBlocks = 768;
  constexpr std::int64_t kFewestQueries = 256;  // that make up for writing and reading partial sums
  if (!shape.has_keys()) return 1;
  return std::max<std::int64_t>(
      std::min(kMostBlocks / (shape.batch * shape.key_heads()),
               shape.heads() / shape.key_heads() * shape.queries / kFewestQueries),
      1);
}

BackwardScratch::BackwardScratch(const Shape& shape, const GradientViews& gradients, Layout layout,
                                 void* workspace, bool may_correct)
    : scratch_(workspace), tiles(shape, true, scratch_), families({shape, &gradients}, scratch_) {
  const auto add = [&](DType dtype, std::int64_t rows, std::int64_t columns) {
    return scratch_.add(dtype, {shape.batch, shape.groups, shape.group_heads, rows, columns});
  };
  const BiasGradient bias = gradient_kind_of(gradients.bias);
  if (bias == BiasGradient::per_score)
    parts.grad_bias = {gradients.bias.sizes, most_bias_splits(shape, gradients.bias), scratch_};
  terms = add(DType::f32, shape.queries, sizeof(kernel::RowTerms) / sizeof(float));
  if (gradients.out.layout() > layout || gradients.out.dtype != shape.dtype)
    grad_out = add(shape.dtype, shape.queries, shape.value_size);
  if (gradients.sinks) sink_gradients = add(DType::f32, shape.queries, 1);
  if (gradients.q && may_correct && has_residue(shape.dtype, shape.features))
    common_keys = {shape, scratch_};
  if (bias == BiasGradient::per_query || (common_keys && (shape.sinks || gradients.lse)))
    row_gradients = add(DType::f32, shape.queries, sizeof(kernel::RowGradient) / sizeof(float));
  if (bias == BiasGradient::per_key) key_gradients = add(DType::f32, shape.keys, 1);
}

// An LSE may cover further keys, and the sum of these keys' gradients is then unknown.
BackwardScratch::BackwardScratch(const Shape& shape, const GradientViews& gradients, Layout layout,
                                 bool from_lse, void* workspace)
    : BackwardScratch(shape, gradients, layout, workspace, !from_lse) {
  fused_sums = add_fused_sums(families.request(), scratch_);
  if (!families.request().on_hopper.is_wide()) {
    const std::int64_t key_splits = most_splits(shape, true);
    if (gradients.q) parts.grad_q = {gradients.q.sizes, most_splits(shape, false), scratch_};
    if (gradients.k) parts.grad_k = {gradients.k.sizes, key_splits, scratch_};
    if (gradients.v) parts.grad_v = {gradients.v.sizes, key_splits, scratch_};
  }
  if (gradients.q && (gradients.k || gradients.v) &&
      families.request().on_hopper.has(generator::Feature::ordered))
    ordered = {shape, scratch_};
  tensor_sums = add_tensor_sums(shape, gradients.tensors, scratch_);
  if (!from_lse) return;
  scratch_.skip(ForwardScratch(shape, nullptr).bytes());
  restored = {shape, scratch_};
}

BackwardScratch::BackwardScratch(const Shape& shape, const GradientViews& gradients, Layout layout,
                                 const TangentViews& given, void* workspace)
    : BackwardScratch(shape, gradients, layout, workspace, true) {
  tangents.emplace(given, shape, true, scratch_);
  if (!common_keys || !given.k) return;
  tangents->common_keys = {shape, scratch_};
  if (row_gradients) tangents->row_gradients = scratch_.add(DType::f32, row_gradients.sizes);
}

WantedGradients wanted_gradients(const GradientViews& gradients, const BackwardScratch& scratch) {
  return {.q = bool(gradients.q),
          .k = bool(gradients.k),
          .v = bool(gradients.v),
          .bias = gradient_kind_of(gradients.bias),
          .sinks = bool(gradients.sinks),
          .copy_of_grad_out = bool(scratch.grad_out),
          .tensors = bool(scratch.tensor_sums),
          .correction = bool(scratch.common_keys),
          .row_gradients = bool(scratch.row_gradients)};
}

}  // namespace attnjit::runtime
