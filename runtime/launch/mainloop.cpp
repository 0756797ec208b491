#include "runtime/launch/mainloop.hpp"

#include <algorithm>
#include <stdexcept>

#include "runtime/launch/arguments.hpp"
#include "runtime/launch/backward/backward.hpp"
#include "runtime/launch/slabs.hpp"

namespace attnjit::runtime {
namespace {

using generator::Pass;

// Calls action(slice_of) for each launch that the kernel needs. slice_of(view) gives that launch's
// columns of a matrix as wide as the values. Where two overlap, they write the same bits.
template <class Action>
void for_each_value_slice(const generator::Kernel& kernel, Action action) {
  const std::int64_t size = kernel.variant.value_size;
  const std::int64_t slice = kernel.value_slice > 0 ? kernel.value_slice : size;
  for (std::int64_t end = slice; end < size + slice; end += slice) {
    action([=](const View& view) { return view.columns(std::min(end, size) - slice, slice); });
  }
}

Operands operands_of(const generator::Kernel& kernel, const View& q, const View& k, const View& v,
                     const View& grad_out) {
  return has_key_rows(kernel.variant.pass) ? Operands{k, v, q, grad_out}
                                           : Operands{q, grad_out, k, v};
}

bool follows_correction(const BackwardWork& work) {
  return work.queue.last_pass() == Pass::dq && work.common_keys.fractions != nullptr &&
         launcher_of(work.plan.kernel(Pass::dq).kernel.family).corrects_delta();
}

// A side's kernel needs nothing from another, or from the sum of the bias's parts, so any number of
// those may overlap, unless dq corrects the terms. Every other helper makes something that it
// needs. The bias's copy is an add_groups too, but row_terms always follows that one.
bool follows_other_gradient(const Queue& queue) {
  const std::optional<Pass> last = queue.last_pass();
  return last && (has_gradient_products(*last) || last == Pass::add_groups);
}

// Without room for the parts, the tiles stay whole.
kernel::Splits splits_of(const generator::Kernel& kernel, bool has_parts, const Work& work) {
  return has_parts && kernel.may_split ? choose_splits(kernel, work.shape, work.plan.device)
                                       : kUnsplit;
}

int fused_query_splits(const generator::Kernel& kernel, const Shape& shape, const Device& device) {
  constexpr double kCostOfSplit = 128;  // in queries: loading the keys, and handing on the sums
  const std::int64_t tiles = shape.batch * shape.key_heads();
  const double queries =
      static_cast<double>(shape.heads() * shape.queries) / static_cast<double>(shape.key_heads());
  const auto cost = [&](int splits) {
    return static_cast<double>(divide_up(tiles * splits, resident_blocks(kernel, device, 0))) *
           (queries / splits + kCostOfSplit);
  };
  int best = 1;
  for (int splits = 2, most = static_cast<int>(most_query_splits(shape)); splits <= most;
       ++splits) {
    if (cost(splits) < cost(best)) best = splits;
  }
  return best;
}

}  // namespace

View expanded_bias(const Shape& shape) {
  View expanded = shape.bias;
  expanded.strides[kHead] = expanded.head_stride();
  expanded.sizes = {shape.batch, 1, shape.heads(), shape.queries, shape.keys};
  return expanded;
}

void describe_overlap(kernel::MainloopArguments& mainloop, const BackwardWork& work) {
  mainloop.overlaps_previous = follows_other_gradient(work.queue) ? 1 : 0;
  mainloop.shares_heads = work.progress.is_ordered && work.common_keys.fractions != nullptr ? 1 : 0;
  mainloop.follows_correction = follows_correction(work) ? 1 : 0;
}

void MainloopLauncher::forward(const LoadedKernel& loaded, const Work& work) const {
  const Problem& problem = work.problem;
  for_each_value_slice(loaded.kernel, [&](auto slice_of) {
    kernel::ForwardArguments arguments{};
    describe_inputs(arguments.mainloop, loaded.kernel, slice_of(problem.v), work.grad_out, work);
    arguments.out = matrix_view(slice_of(problem.out));
    arguments.lse = row_view(problem.lse);
    arguments.statistics = row_view(problem.statistics);
    arguments.only_if = problem.only_if;
    // The helper that adds the splits would not heed the flag.
    const kernel::Splits splits = arguments.mainloop.splits =
        splits_of(loaded.kernel, work.parts.out && problem.only_if == nullptr, work);
    SplitResults& results = work.progress.split_results;
    arguments.out_parts = results.add(problem.out, work.parts.out, splits.count.value);
    if (splits.count.value > 1) {
      arguments.lse = {};
      arguments.statistics = work.parts.statistics.view(splits.count.value);
    }
    const std::int64_t blocks =
        schedule(arguments.mainloop, loaded.kernel, work.shape.heads(), work);
    work.queue.launch(loaded, blocks, &arguments);
    if (splits.count.value > 1)
      results.finish_forward(problem, arguments.statistics, work.plan.device, work.queue);
  });
}

void MainloopLauncher::jvp(const LoadedKernel& loaded, const Work& work) const {
  const TangentOperands& tangents = *work.tangents;
  kernel::TangentArguments arguments{.side = {},
                                     .tangents = describe_tangents(loaded.kernel, work),
                                     .out = matrix_view(work.problem.out),
                                     .statistics = row_view(work.problem.statistics),
                                     .sink_tangents = sink_tangents(tangents),
                                     .lse_tangent = row_view(tangents.lse)};
  kernel::MainloopArguments& mainloop = arguments.side.mainloop;
  describe_inputs(mainloop, loaded.kernel, work.problem.v, work.grad_out, work);
  arguments.side.vo = matrix_view(tangents.out);
  const std::int64_t blocks = schedule(mainloop, loaded.kernel, work.shape.heads(), work);
  work.queue.launch(loaded, blocks, &arguments);
}

void MainloopLauncher::gradient(const LoadedKernel& loaded, const BackwardWork& work) const {
  const GradientViews& gradients = work.gradients;
  switch (loaded.kernel.variant.pass) {
    case Pass::dq:
    case Pass::d2q:
      return one_side(loaded, work.shape.heads(), gradients.q, {}, work);
    case Pass::dkv:
    case Pass::dk:
    case Pass::dv:
    case Pass::d2kv:
    case Pass::d2k:
    case Pass::d2v:
      return one_side(loaded, work.shape.key_heads(), gradients.k, gradients.v, work);
    case Pass::dkeybias:
    case Pass::d2keybias:
      return one_side(loaded, work.shape.heads(), {}, {}, work);
    case Pass::dqkv:
      return both_sides(loaded, work);
    case Pass::dbias:
    case Pass::d2bias:
      return bias_gradient(loaded, work);
    case Pass::dtensor:
      return tensor_gradients(loaded, work);
    default:
      throw std::logic_error("a family has a pass that its launcher lacks");
  }
}

void MainloopLauncher::describe_output(kernel::MappedTensor& out,
                                       const generator::Kernel& /*kernel*/,
                                       const View& view) const {
  out.view = matrix_view(view);
}

void MainloopLauncher::describe_inputs(kernel::MainloopArguments& mainloop,
                                       const generator::Kernel& kernel, const View& v,
                                       const View& grad_out, const Work& work) const {
  const Problem& problem = work.problem;
  mainloop.call = call_of(problem);
  mainloop.terms = row_view(work.terms);
  mainloop.splits = kUnsplit;
  if (kernel.variant.is_summarised()) {
    work.summarise_mask();
    mainloop.summary = work.tiles.summary.table();
  }
  if (kernel.variant.has_eight_bit_products()) {
    const Slabs& slabs = *work.slabs;
    slabs.write(mainloop, work);
    return describe_operands(
        mainloop, kernel,
        {slabs.queries ? slabs.queries : problem.q, grad_out, slabs.keys, slabs.values}, work);
  }
  describe_operands(mainloop, kernel, operands_of(kernel, problem.q, problem.k, v, grad_out), work);
}

// A family describes the tangents as it would their tensors.
kernel::TangentInputs MainloopLauncher::describe_tangents(const generator::Kernel& kernel,
                                                          const Work& work) const {
  const TangentOperands& own = *work.tangents;
  Work of_tangents = work;
  of_tangents.terms = own.terms;
  kernel::MainloopArguments described{};
  describe_operands(described, kernel, operands_of(kernel, own.q, own.k, own.v, work.grad_out),
                    of_tangents);
  return {
      .resident_qk = described.resident_qk,
      .streamed_qk = described.streamed_qk,
      .values = has_key_rows(kernel.variant.pass) ? described.resident_vo : described.streamed_vo,
      .streamed_terms = described.streamed_terms,
      .terms = row_view(own.terms),
      .bias = strided_view(own.bias),
      .common_keys = work.common_key_tangents};
}

void MainloopLauncher::describe_side(kernel::GradientArguments& arguments,
                                     const generator::Kernel& kernel, std::int64_t heads,
                                     const View& qk, const View& vo, const View& grad_out,
                                     const BackwardWork& work) const {
  describe_inputs(arguments.mainloop, kernel, work.problem.v, grad_out, work);
  arguments.mainloop.heads_per_tile = static_cast<int>(work.shape.heads() / heads);
  arguments.mainloop.common_keys = work.common_keys;
  arguments.qk = matrix_view(qk);
  arguments.vo = matrix_view(vo);
  arguments.sums = row_view(work.scratch.key_gradients);
}

void MainloopLauncher::one_side(const LoadedKernel& loaded, std::int64_t heads, const View& qk,
                                const View& vo, const BackwardWork& work) const {
  for_each_value_slice(loaded.kernel, [&](auto slice_of) {
    kernel::GradientArguments arguments{};
    describe_side(arguments, loaded.kernel, heads, qk, slice_of(vo), slice_of(work.grad_out), work);
    const Pass pass = loaded.kernel.variant.pass;
    const Parts& qk_parts = writes_dq(pass) ? work.parts.grad_q : work.parts.grad_k;
    const kernel::Splits splits = arguments.mainloop.splits = splits_of(
        loaded.kernel,
        !work.progress.is_ordered && (qk_parts || (writes_dv(pass) && work.parts.grad_v)), work);
    SplitResults& results = work.progress.split_results;
    if (writes_dq_or_dk(pass)) arguments.qk_parts = results.add(qk, qk_parts, splits.count.value);
    if (writes_dv(pass))
      arguments.vo_parts = results.add(vo, work.parts.grad_v, splits.count.value);
    const std::int64_t blocks = schedule(arguments.mainloop, loaded.kernel, heads, work);
    describe_overlap(arguments.mainloop, work);
    if (!reads_tangents(pass)) return work.queue.launch(loaded, blocks, &arguments);
    const kernel::TangentArguments all{
        arguments, describe_tangents(loaded.kernel, work), {}, {}, {}, {}};
    work.queue.launch(loaded, blocks, &all);
  });
}

void MainloopLauncher::both_sides(const LoadedKernel& loaded, const BackwardWork& work) const {
  const Shape& shape = work.shape;
  const Device& device = work.plan.device;
  kernel::FusedGradientArguments arguments{
      .keys = {},
      .out = {},
      .grad_q = matrix_view(work.gradients.q),
      .rows = row_terms_arguments(work),
      .key_heads = static_cast<int>(shape.key_heads()),
      .query_splits = fused_query_splits(loaded.kernel, shape, device),
      .reduces_splits = 0};
  describe_side(arguments.keys, loaded.kernel, shape.key_heads(), work.gradients.k,
                work.gradients.v, work.grad_out, work);
  describe_output(arguments.out, loaded.kernel, work.problem.out);
  arguments.keys.mainloop.partial_sums = row_view(work.scratch.fused_sums).data;
  const std::int64_t tiles = shape.batch * shape.key_heads();
  const auto launch = [&](std::int64_t work_items) {
    const std::int64_t blocks =
        schedule_fused(arguments.keys.mainloop, loaded.kernel, work_items, work);
    work.queue.launch(loaded, blocks, &arguments);
  };
  launch(tiles * arguments.query_splits);
  arguments.reduces_splits = 1;
  if (arguments.query_splits > 1) launch(tiles);
}

void MainloopLauncher::bias_gradient(const LoadedKernel& loaded, const BackwardWork& work) const {
  const Shape& shape = work.shape;
  const View& gradient = work.gradients.bias;
  // The kernel covers only what lies within a sequence.
  if (shape.q_starts) work.queue.fill_with_zeros(gradient);
  const bool pairs =
      !shape.q_starts && shape.keys % 2 == 0 && device_address(gradient.data) % 4 == 0;
  kernel::BiasGradientArguments arguments{{},
                                          strided_view(gradient),
                                          kept_axes(gradient),
                                          summed_axes(gradient, shape),
                                          pairs ? 1 : 0,
                                          {},
                                          {},
                                          {}};
  if (shape.q_starts) arguments.kept.batches = static_cast<int>(shape.segments());
  choose_bias_splits(arguments, loaded.kernel, shape, gradient, work.plan.device);
  arguments.parts =
      work.progress.split_results.add(gradient, work.parts.grad_bias, arguments.splits.value);
  kernel::MainloopArguments& mainloop = arguments.mainloop;
  describe_inputs(mainloop, loaded.kernel, work.problem.v, work.grad_out, work);
  if (shape.is_sparse()) {
    mainloop.ranges =
        work.tiles.ranges.write(loaded.kernel, shape, mainloop.call, work.plan.device, work.queue);
  }
  const std::int64_t blocks = resident_blocks(loaded.kernel, work.plan.device, shape.sm_margin);
  if (work.tangents == nullptr) return work.queue.launch(loaded, blocks, &arguments);
  const kernel::TangentBiasArguments all{arguments, describe_tangents(loaded.kernel, work)};
  work.queue.launch(loaded, blocks, &all);
}

void MainloopLauncher::tensor_gradients(const LoadedKernel& loaded,
                                        const BackwardWork& work) const {
  const View& sums = work.scratch.tensor_sums;
  auto* const words = reinterpret_cast<unsigned long long*>(row_view(sums).data);
  kernel::TensorGradientArguments arguments{{}, {words, words + kernel::kFloatExponents}, 0, 0};
  describe_inputs(arguments.mainloop, loaded.kernel, work.problem.v, work.grad_out, work);
  const std::int64_t blocks = schedule(arguments.mainloop, loaded.kernel, work.shape.heads(), work);
  for (; arguments.tensor < kernel::kMostFunctionTensors; ++arguments.tensor) {
    const View& gradient = work.gradients.tensors.at(arguments.tensor);
    if (!work.shape.functions.has_gradient(gradient)) continue;
    work.queue.fill_with_zeros(sums);
    for (const int measures : {1, 0}) {
      arguments.measures = measures;
      work.queue.launch(loaded, blocks, &arguments);
    }
    const kernel::RoundSumsArguments rounding{arguments.gradient, row_view(gradient).data,
                                              element_of(gradient.dtype), elements_in(gradient)};
    work.queue.launch_over_rows(work.plan.device, Pass::round_sums,
                                static_cast<double>(divide_up(rounding.count, 32)), &rounding);
  }
}

}  // namespace attnjit::runtime
