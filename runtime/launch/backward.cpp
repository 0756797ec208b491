// The backward: a pass over the rows, a kernel for each side's gradients, then those of the bias,
// the sinks and the functions' tensors.

#include "runtime/launch/backward.hpp"

#include <algorithm>

#include "generator/families/pair/family.hpp"
#include "generator/select/families.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/backward_scratch.hpp"
#include "runtime/launch/families/pair.hpp"
#include "runtime/launch/forward.hpp"
#include "runtime/launch/grid.hpp"
#include "runtime/launch/mainloop.hpp"
#include "runtime/launch/memory_check.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/plan/dispatch.hpp"
#include "runtime/plan/passes.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

using generator::Pass;

class Backward {
 public:
  Backward(const Plan& plan, const Problem& problem, const GradientViews& gradients,
           const BackwardScratch& scratch, CUstream stream)
      : plan_(plan),
        problem_(problem),
        shape_(problem.shape),
        gradients_(gradients),
        scratch_(scratch),
        sources_{scratch.grad_out ? scratch.grad_out : gradients.out, scratch.terms,
                 scratch.bias_copy},
        queue_(stream) {}

  void enqueue(Pass pass) {
    switch (pass) {
      case Pass::add_groups:
        if (scratch_.bias_copy) copy_bias(shape_, scratch_.bias_copy, plan_.device, queue_);
        return;
      case Pass::row_terms:
        return row_terms();
      case Pass::common_keys:
        if (scratch_.common_keys)
          common_keys_ = scratch_.common_keys.write(plan_, problem_, scratch_.row_gradients,
                                                    is_pair_family(), queue_);
        return;
      case Pass::dq:
        return one_side(pass, shape_.heads(), gradients_.q, {});
      case Pass::dkv:
      case Pass::dk:
      case Pass::dv:
        return one_side(pass, shape_.key_heads(), gradients_.k, gradients_.v);
      case Pass::dqkv:
        return both_sides();
      case Pass::dkeybias:
        return one_side(pass, shape_.heads(), {}, {});
      case Pass::dbias:
        return bias_gradient();
      case Pass::dqbias:
        return queries_and_bias();
      case Pass::dtensor:
        return tensor_gradients();
      case Pass::sum:
        sum(scratch_.sink_gradients, gradients_.sinks, kRow);
        if (gradient_kind_of(gradients_.bias) == BiasGradient::per_query)
          sum(scratch_.row_gradients, gradients_.bias, kRow);
        return sum(scratch_.key_gradients, gradients_.bias, kColumn);
      default:
        return;  // the passes above launch the other helpers themselves
    }
  }

 private:
  [[nodiscard]] kernel::RowTermsArguments row_arguments() const {
    const kernel::Call call = call_of(shape_, problem_.stored_key_heads(), nullptr);
    const int rows = kernel::kRowTermsThreads / kernel::row_terms_lanes(shape_.value_size);
    return {.out = matrix_view(problem_.out),
            .grad_out = matrix_view(gradients_.out),
            .grad_out_copy = row_view(scratch_.grad_out),
            .statistics = row_view(problem_.statistics),
            .grad_lse = strided_view(gradients_.lse),
            .sinks = call.sinks,
            .terms = row_view(scratch_.terms),
            .sink_gradients = row_view(scratch_.sink_gradients),
            .row_gradients = row_view(scratch_.row_gradients),
            .heads = call.heads,
            .head_count = divisor_of(shape_.heads()),
            .tiles_per_head = divisor_of(divide_up(shape_.queries, rows)),
            .queries = call.sequences.queries,
            .scale = call.scale,
            .grad_out_type = element_of(gradients_.out.dtype)};
  }

  void row_terms() {
    if (!shape_.has_rows()) return;
    const kernel::RowTermsArguments arguments = row_arguments();
    queue_.launch(plan_.kernel(Pass::row_terms),
                  shape_.batch * arguments.tiles_per_head.value * shape_.heads(), &arguments);
  }

  // `heads` are those of the gradients.
  void describe_side(kernel::GradientArguments& arguments, const generator::Kernel& kernel,
                     std::int64_t heads, const View& qk, const View& vo,
                     const View& grad_out) const {
    describe_inputs(arguments.mainloop, kernel, problem_,
                    {grad_out, sources_.terms, sources_.bias_copy});
    arguments.mainloop.heads_per_tile = static_cast<int>(shape_.heads() / heads);
    arguments.qk = matrix_view(qk);
    arguments.vo = matrix_view(vo);
    arguments.sums = row_view(scratch_.key_gradients);
    arguments.mainloop.common_keys = common_keys_;
  }

  [[nodiscard]] bool is_pair_family() const {
    return is_served_by(generator::pair::kFamily, plan_.variant, plan_.overrides.family) &&
           !generator::fuses_backward(plan_.variant, plan_.overrides);
  }

  [[nodiscard]] bool follows_correction() const {
    return queue_.last_pass() == Pass::dq && common_keys_.fractions != nullptr &&
           plan_.kernel(Pass::dq).kernel.family != generator::pair::kFamily;
  }

  // A side's kernel needs nothing from another, or from the sum of the bias's parts, so any number
  // of those may overlap, unless dq corrects the terms. Every other helper makes something that it
  // needs. The bias's copy is an add_groups too, but row_terms always follows that one.
  [[nodiscard]] bool follows_other_gradient() const {
    const std::optional<Pass> last = queue_.last_pass();
    return last && (has_gradient_products(*last) || last == Pass::add_groups);
  }

  void one_side(Pass pass, std::int64_t heads, const View& qk, const View& vo) {
    if (!(has_key_rows(pass) ? shape_.has_keys() : shape_.has_rows())) return;
    const LoadedKernel& loaded = plan_.kernel(pass);
    for_each_value_slice(loaded.kernel, [&](auto slice_of) {
      kernel::GradientArguments arguments{};
      describe_side(arguments, loaded.kernel, heads, qk, slice_of(vo), slice_of(sources_.grad_out));
      const std::int64_t blocks = schedule_tiles(arguments.mainloop, loaded.kernel, shape_, heads,
                                                 plan_.device, scratch_.grid, queue_);
      arguments.mainloop.overlaps_previous = follows_other_gradient() ? 1 : 0;
      arguments.mainloop.follows_correction = follows_correction() ? 1 : 0;
      queue_.launch(loaded, blocks, &arguments);
    });
  }

  void both_sides() {
    if (!shape_.has_keys()) return;
    const LoadedKernel& loaded = plan_.kernel(Pass::dqkv);
    kernel::FusedGradientArguments arguments{
        .keys = {},
        .out = {},
        .grad_q = matrix_view(gradients_.q),
        .rows = row_arguments(),
        .key_heads = static_cast<int>(shape_.key_heads()),
        .query_splits = fused_query_splits(loaded.kernel, shape_, plan_.device),
        .reduces_splits = 0};
    describe_side(arguments.keys, loaded.kernel, shape_.key_heads(), gradients_.k, gradients_.v,
                  sources_.grad_out);
    describe_output(arguments.out, loaded.kernel, problem_);
    arguments.keys.mainloop.partial_sums = scratch_.grid.sums();
    const std::int64_t tiles = shape_.batch * shape_.key_heads();
    queue_.launch(loaded, fused_blocks(loaded.kernel, tiles * arguments.query_splits, plan_.device),
                  &arguments);
    arguments.reduces_splits = 1;
    if (arguments.query_splits > 1)
      queue_.launch(loaded, fused_blocks(loaded.kernel, tiles, plan_.device), &arguments);
  }

  void bias_gradient() {
    const View& gradient = gradients_.bias;
    const bool has_scores = shape_.has_rows() && shape_.has_keys();
    // The kernel covers only what lies within a sequence.
    if (shape_.q_starts || !has_scores) queue_.fill_with_zeros(gradient);
    if (!has_scores) return;
    const LoadedKernel& loaded = plan_.kernel(Pass::dbias);
    const bool pairs =
        !shape_.q_starts && shape_.keys % 2 == 0 && device_address(gradient.data) % 4 == 0;
    kernel::BiasGradientArguments arguments{{},
                                            strided_view(gradient),
                                            kept_axes(gradient),
                                            summed_axes(gradient, shape_),
                                            pairs ? 1 : 0};
    if (shape_.q_starts) arguments.kept.batches = static_cast<int>(shape_.segments());
    kernel::MainloopArguments& mainloop = arguments.mainloop;
    describe_inputs(mainloop, loaded.kernel, problem_, sources_);
    if (shape_.is_sparse())
      mainloop.ranges =
          scratch_.grid.ranges.write(loaded.kernel, shape_, mainloop.call, plan_.device, queue_);
    queue_.launch(loaded, resident_blocks(loaded.kernel, plan_.device), &arguments);
  }

  void tensor_gradients() {
    if (!shape_.has_rows() || !shape_.has_keys()) return;
    const LoadedKernel& loaded = plan_.kernel(Pass::dtensor);
    auto* const words = reinterpret_cast<unsigned long long*>(row_view(scratch_.tensor_sums).data);
    kernel::TensorGradientArguments arguments{{}, {words, words + kernel::kFloatExponents}, 0, 0};
    describe_inputs(arguments.mainloop, loaded.kernel, problem_, sources_);
    const std::int64_t blocks = schedule_tiles(arguments.mainloop, loaded.kernel, shape_,
                                               shape_.heads(), plan_.device, scratch_.grid, queue_);
    for (; arguments.tensor < kernel::kMostFunctionTensors; ++arguments.tensor) {
      const View& gradient = gradients_.tensors.at(arguments.tensor);
      if (!shape_.functions.has_gradient(gradient)) continue;
      queue_.fill_with_zeros(scratch_.tensor_sums);
      for (const int measures : {1, 0}) {
        arguments.measures = measures;
        queue_.launch(loaded, blocks, &arguments);
      }
      const kernel::RoundSumsArguments rounding{arguments.gradient, row_view(gradient).data,
                                                element_of(gradient.dtype), elements_in(gradient)};
      queue_.launch_over_rows(plan_.device, Pass::round_sums,
                              static_cast<double>(divide_up(rounding.count, 32)), &rounding);
    }
  }

  void queries_and_bias() {
    const LoadedKernel& loaded = plan_.kernel(Pass::dqbias);
    kernel::PairBiasGradientArguments arguments{};
    kernel::MainloopArguments& mainloop = arguments.queries.mainloop;
    describe_side(arguments.queries, loaded.kernel, shape_.heads(), gradients_.q, {},
                  sources_.grad_out);
    mainloop.partial_sums = row_view(scratch_.partial_dq).data;
    const std::int64_t blocks =
        schedule_batch_slices(mainloop, loaded.kernel, shape_, plan_.device);
    arguments.parts = matrix_view(scratch_.bias_parts);
    queue_.launch(loaded, blocks, &arguments);
    add_groups(scratch_.bias_parts, mainloop.pair.batch_splits.value,
               by_batch_slices(gradients_.bias, shape_), plan_.device, queue_);
  }

  // The source's rows lie along this axis of the result, unless they are summed too.
  void sum(const View& source, const View& result, Axis along) {
    if (!source || result.bytes == 0) return;
    const auto kept_rows = static_cast<int>(result.sizes[along]);
    kernel::SumArguments arguments{strided_view(source),
                                   strided_view(result),
                                   element_of(result.dtype),
                                   kept_axes(result),
                                   summed_axes(result, shape_),
                                   kept_rows,
                                   kept_rows == 1 ? static_cast<int>(source.sizes[kRow]) : 1};
    arguments.result.row_stride = result.strides[along];
    queue_.launch_over_rows(plan_.device, Pass::sum,
                            static_cast<double>(result.bytes) / generator::bytes_of(result.dtype),
                            &arguments);
  }

  const Plan& plan_;
  const Problem& problem_;
  const Shape& shape_;
  const GradientViews& gradients_;
  const BackwardScratch& scratch_;
  Sources sources_;
  Queue queue_;
  kernel::CommonKeys common_keys_{};  // once they are written
};

}  // namespace

void enqueue_backward(const Plan& plan, const Problem& problem, const GradientViews& gradients,
                      void* workspace, std::span<const Pass> passes, CUstream stream) {
  const BackwardScratch scratch(problem.shape, gradients, plan.variant.layout, false, workspace);
  Backward work(plan, problem, gradients, scratch, stream);
  for (const Pass pass : passes) work.enqueue(pass);
}

}  // namespace attnjit::runtime

namespace attnjit {

using namespace runtime;

void backward(const Attention& call, const Gradients& gradients, Stream stream) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data != nullptr ? call.q.data : call.k.data);
  Problem problem(call, shape);
  const bool from_lse = !problem.statistics;
  if (from_lse && !problem.lse)
    refuse("statistics: expected those that the forward wrote, or else its lse");
  const GradientViews grad(gradients, shape);
  const Plan plan =
      plan_of(call, shape, std::max(problem.layout(), grad.layout()), context, Pass::dq);
  const BackwardScratch scratch(shape, grad, plan.variant.layout, from_lse, call.workspace.data);
  const View workspace = workspace_view(call.workspace, scratch.bytes);
  const auto views = joined(problem.views(), grad.out, grad.lse, grad.outputs(), workspace);
  require_separate(joined(grad.outputs(), workspace), views);
  const MemoryCheck memory(views, context.ordinal(), stream);

  const Passes passes = backward_passes(plan.variant,
                                        {.q = bool(grad.q),
                                         .k = bool(grad.k),
                                         .v = bool(grad.v),
                                         .bias = gradient_kind_of(grad.bias),
                                         .sinks = bool(grad.sinks),
                                         .copy_of_grad_out = bool(scratch.grad_out),
                                         .tensors = bool(scratch.tensor_sums),
                                         .correction = bool(scratch.common_keys),
                                         .row_gradients = bool(scratch.row_gradients)},
                                        plan.overrides);
  load_kernels(plan, passes);
  if (from_lse) {
    problem.statistics = scratch.restored.write(plan_of(call, shape, problem.layout(), context),
                                                problem, call.workspace.data, stream);
  }
  for (const View& gradient : grad.tensors) {
    // No score depends on it.
    if (!shape.functions.has_gradient(gradient) || !shape.has_rows() || !shape.has_keys())
      Queue(stream).fill_with_zeros(gradient);
  }
  Backward work(plan, problem, grad, scratch, stream);
  for (const Pass pass : passes) work.enqueue(pass);
}

std::size_t workspace_bytes(const Attention& call, const Gradients& gradients) {
  const Shape shape(call);
  const GradientViews grad(gradients, shape);
  const Layout layout = std::max(Matrices(call, shape).layout(), grad.layout());
  const auto bytes = [&](bool from_lse) {
    return BackwardScratch(shape, grad, shape.variant({}, layout).layout, from_lse, nullptr).bytes;
  };
  // The caller may add statistics once it has asked.
  return std::max({bytes(false), is_present(call.statistics) ? 0 : bytes(true),
                   ForwardScratch(shape, nullptr).bytes});
}

}  // namespace attnjit
