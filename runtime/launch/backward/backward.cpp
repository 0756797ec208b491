#include "runtime/launch/backward/backward.hpp"

#include <algorithm>

#include "generator/select/families.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/plan/passes.hpp"
#include "templates/abi/tangent_arguments.h"

namespace attnjit::runtime {
namespace {

using generator::Pass;

// Of the family that would serve the pass if no table applied. A double backward may have no family
// for the backward's passes, so its own stand in.
const Launcher& default_launcher(const BackwardWork& work, Pass of_backward) {
  const Plan& plan = work.plan;
  const Pass pass = work.tangents != nullptr ? Pass::d2q : of_backward;
  return launcher_of(family_for(plan.variant.for_pass(pass), plan.overrides.family)->name);
}

void enqueue_row_terms(const BackwardWork& work) {
  const Shape& shape = work.shape;
  if (!shape.has_rows()) return;
  kernel::RowTermsArguments arguments = row_terms_arguments(work);
  arguments.tickets = work.tickets_to_clear();
  if (work.tangents == nullptr && orders_backward(work.plan.variant, work.plan.overrides))
    arguments.ordered = work.scratch.ordered.table();
  if (work.tangents != nullptr) arguments.row_gradients = row_view(work.tangents->row_gradients);
  work.queue.launch(work.plan.kernel(Pass::row_terms),
                    divide_up(arguments.tiles, arguments.heads_in_block), &arguments);
}

void enqueue_tangent_terms(const BackwardWork& work) {
  if (!work.shape.has_rows()) return;
  const TangentOperands& tangents = *work.tangents;
  kernel::TangentTermsArguments arguments{row_terms_arguments(work), row_view(tangents.lse),
                                          sink_tangents(tangents), row_view(tangents.terms)};
  arguments.rows.out = matrix_view(tangents.out);
  work.queue.launch(work.plan.kernel(Pass::tangent_terms),
                    divide_up(arguments.rows.tiles, arguments.rows.heads_in_block), &arguments);
}

void find_common_keys(BackwardWork& work) {
  if (!work.scratch.common_keys) return;
  const Plan& plan = work.plan;
  const Pass of_dq = fuses_backward(plan.variant, plan.overrides) ? Pass::dqkv : Pass::dq;
  const float gain = default_launcher(work, of_dq).least_correction_gain();
  work.common_keys = work.scratch.common_keys.write(plan, work.problem, work.scratch.row_gradients,
                                                    gain, work.tickets_to_clear(), work.queue);
  if (work.tangents == nullptr || !work.tangents->common_keys) return;
  Problem of_tangents = work.problem;
  of_tangents.k = work.tangents->k;
  work.common_key_tangents = work.tangents->common_keys.write(
      plan, of_tangents, work.tangents->row_gradients, gain, nullptr, work.queue);
}

// The source's rows lie along this axis of the result, unless they are summed too.
void enqueue_sum(const View& source, const View& result, Axis along, const Work& work) {
  if (!source || result.bytes == 0) return;
  const auto kept_rows = static_cast<int>(result.sizes[along]);
  kernel::SumArguments arguments{strided_view(source),
                                 strided_view(result),
                                 element_of(result.dtype),
                                 kept_axes(result),
                                 summed_axes(result, work.shape),
                                 kept_rows,
                                 kept_rows == 1 ? static_cast<int>(source.sizes[kRow]) : 1};
  arguments.result.row_stride = result.strides[along];
  work.queue.launch_over_rows(work.plan.device, Pass::sum, static_cast<double>(elements_in(result)),
                              &arguments);
}

void enqueue_sums(const BackwardWork& work) {
  const GradientViews& gradients = work.gradients;
  enqueue_sum(work.scratch.sink_gradients, gradients.sinks, kRow, work);
  if (gradient_kind_of(gradients.bias) == BiasGradient::per_query)
    enqueue_sum(work.scratch.row_gradients, gradients.bias, kRow, work);
  enqueue_sum(work.scratch.key_gradients, gradients.bias, kColumn, work);
}

// A gradient of q, k, v or a key's bias is written even where the other side is empty.
bool has_work(Pass pass, const Shape& shape) {
  if (has_key_rows(pass)) return shape.has_keys();
  return shape.has_rows() && (writes_dq(pass) || shape.has_keys());
}

void enqueue_gradient(Pass pass, const BackwardWork& work) {
  if (has_work(pass, work.shape)) {
    const LoadedKernel& loaded = work.plan.kernel(pass);
    launcher_of(loaded.kernel.family).gradient(loaded, work);
  } else if (has_bias_tiles(pass)) {
    work.queue.fill_with_zeros(work.gradients.bias);
  }
}

void enqueue_pass(Pass pass, BackwardWork& work) {
  if (!is_helper(pass)) return enqueue_gradient(pass, work);
  switch (pass) {
    case Pass::row_terms:
      return enqueue_row_terms(work);
    case Pass::tangent_terms:
      return enqueue_tangent_terms(work);
    case Pass::common_keys:
      return find_common_keys(work);
    case Pass::summarise_mask:
      return work.summarise_mask();
    case Pass::sum:
      return enqueue_sums(work);
    default:
      return default_launcher(work, Pass::dq).backward_helper(pass, work);
  }
}

}  // namespace

kernel::RowTermsArguments row_terms_arguments(const BackwardWork& work) {
  const Shape& shape = work.shape;
  const BackwardScratch& scratch = work.scratch;
  const kernel::Call call = call_of(work.problem);
  const int rows = kernel::kRowTermsThreads / kernel::row_terms_lanes(shape.value_size);
  const std::int64_t rows_of_head = std::clamp<std::int64_t>(shape.queries, 1, rows);
  return {
      .out = matrix_view(work.problem.out),
      .grad_out = matrix_view(work.gradients.out),
      .grad_out_copy = row_view(scratch.grad_out),
      .statistics = row_view(work.problem.statistics),
      .grad_lse = strided_view(work.gradients.lse),
      .sinks = call.sinks,
      .terms = row_view(scratch.terms),
      .sink_gradients = row_view(scratch.sink_gradients),
      .row_gradients = row_view(scratch.row_gradients),
      .heads = call.heads,
      .head_count = divisor_of(shape.heads()),
      .tiles_per_head = divisor_of(divide_up(shape.queries, rows)),
      .tiles = static_cast<unsigned>(shape.batch * shape.heads() * divide_up(shape.queries, rows)),
      .rows_of_head = divisor_of(rows_of_head),
      .heads_in_block = static_cast<unsigned>(rows / rows_of_head),
      .queries = call.sequences.queries,
      .scale = call.scale,
      .grad_out_type = element_of(work.gradients.out.dtype),
      .tickets = nullptr,
      .ordered = {}};
}

void enqueue_backward(const Plan& plan, const Problem& problem, const GradientViews& gradients,
                      const BackwardScratch& scratch, std::span<const Pass> passes, Queue queue) {
  Progress progress;
  progress.has_summary = scratch.tiles.summary.is_kept();
  BackwardWork work{
      {plan, problem, problem.shape, scratch.tiles, scratch.families, scratch.parts, queue,
       progress, scratch.grad_out ? scratch.grad_out : gradients.out, scratch.terms},
      gradients,
      scratch};
  if (scratch.tangents) {
    work.tangents = &*scratch.tangents;
    work.tangents->clear_zeros(queue);
  }
  for (const Pass pass : passes) enqueue_pass(pass, work);
  progress.split_results.finish(plan.device, queue);
}

}  // namespace attnjit::runtime
