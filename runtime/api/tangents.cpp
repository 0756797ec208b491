// The JVP and the double backward: every check, then their passes.

#include "runtime/launch/tangents.hpp"

#include <algorithm>

#include "runtime/api/recorded_plan.hpp"
#include "runtime/call/memory_check.hpp"
#include "runtime/launch/backward/backward.hpp"
#include "runtime/plan/passes.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit {
namespace {

using namespace runtime;
using generator::Pass;

Problem problem_with_tangents(const Attention& call, const Shape& shape,
                              const TangentViews& tangents) {
  Problem problem(call, shape);
  if (!problem.statistics) refuse("statistics: expected those that the forward wrote");
  if (!tangents.out) required_view("tangent_out", Output(), shape.out_form("to match out"));
  // Their tangents need not repeat a head where k and v do.
  problem.k.sizes[kHead] = problem.v.sizes[kHead] = shape.group_key_heads;
  return problem;
}

}  // namespace

void jvp(const Attention& call, const Tangents& tangents, Stream stream) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data);
  const TangentViews given(tangents, shape);
  const Plan plan = recorded_plan(
      call, shape, std::max(Matrices(call, shape).layout(), given.layout()), context, Pass::jvp);
  const Problem problem = problem_with_tangents(call, shape, given);
  const JvpScratch scratch(shape, given, call.workspace.data);
  const View workspace = workspace_view(call.workspace, scratch.bytes());
  const auto views = joined(problem.views(), given.views(), workspace);
  require_separate(joined(given.out, given.lse, workspace), views);
  const MemoryCheck memory(views, context.ordinal(), stream);
  if (!shape.has_rows()) return;

  load_kernels(plan, jvp_passes(plan.variant));
  enqueue_jvp(plan, problem, scratch, Queue(stream));
}

void double_backward(const Attention& call, const Tangents& tangents, const Gradients& gradients,
                     Stream stream) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data != nullptr ? call.q.data : call.k.data);
  const TangentViews given(tangents, shape);
  const GradientViews grad(gradients, shape);
  const Plan plan = recorded_plan(
      call, shape, std::max({Matrices(call, shape).layout(), given.layout(), grad.layout()}),
      context, Pass::d2q);
  const Problem problem = problem_with_tangents(call, shape, given);
  if (!given.lse) required_view("tangent_lse", Output(), shape.lse_form());
  const BackwardScratch scratch(shape, grad, plan.variant.layout(), given, call.workspace.data);
  const View workspace = workspace_view(call.workspace, scratch.bytes());
  const auto views =
      joined(problem.views(), given.views(), grad.out, grad.lse, grad.outputs(), workspace);
  require_separate(joined(grad.outputs(), workspace), views);
  const MemoryCheck memory(views, context.ordinal(), stream);

  const Passes passes = double_backward_passes(plan.variant, wanted_gradients(grad, scratch));
  load_kernels(plan, passes);
  // Only a score function, which has no double backward, could give these a gradient.
  for (const View& gradient : grad.tensors) Queue(stream).fill_with_zeros(gradient);
  enqueue_backward(plan, problem, grad, scratch, passes, Queue(stream));
}

std::size_t jvp_workspace_bytes(const Attention& call, const Tangents& tangents) {
  const Shape shape(call);
  return JvpScratch(shape, {tangents, shape}, nullptr).bytes();
}

std::size_t double_backward_workspace_bytes(const Attention& call, const Tangents& tangents,
                                            const Gradients& gradients) {
  const Shape shape(call);
  const TangentViews given(tangents, shape);
  const GradientViews grad(gradients, shape);
  const Layout layout = std::max({Matrices(call, shape).layout(), given.layout(), grad.layout()});
  return std::max(
      BackwardScratch(shape, grad, kernel_layout(shape, layout), given, nullptr).bytes(),
      JvpScratch(shape, given, nullptr).bytes());
}

}  // namespace attnjit
