// The backward: every check, then the passes that the wanted gradients need.

#include "runtime/launch/backward/backward.hpp"

#include <algorithm>

#include "runtime/api/recorded_plan.hpp"
#include "runtime/call/memory_check.hpp"
#include "runtime/launch/forward.hpp"
#include "runtime/plan/passes.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit {

using namespace runtime;
using generator::Pass;

void backward(const Attention& call, const Gradients& gradients, Stream stream) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data != nullptr ? call.q.data : call.k.data);
  Problem problem(call, shape);
  const bool from_lse = !problem.statistics;
  if (from_lse && !problem.lse)
    refuse("statistics: expected those that the forward wrote, or else its lse");
  if (from_lse && call.eight_bit)
    refuse(
        "statistics: expected those that the forward wrote, since they keep a call with eight_bit "
        "in 16 bits");
  const GradientViews grad(gradients, shape);
  const Plan plan =
      recorded_plan(call, shape, std::max(problem.layout(), grad.layout()), context, Pass::dq);
  const BackwardScratch scratch(shape, grad, plan.variant.layout(), from_lse, call.workspace.data);
  const View workspace = workspace_view(call.workspace, scratch.bytes());
  const auto views = joined(problem.views(), grad.out, grad.lse, grad.outputs(), workspace);
  require_separate(joined(grad.outputs(), workspace), views);
  const MemoryCheck memory(views, context.ordinal(), stream);

  const Passes passes =
      backward_passes(plan.variant, wanted_gradients(grad, scratch), plan.overrides);
  load_kernels(plan, passes);
  if (from_lse) {
    problem.statistics =
        scratch.restored.write(recorded_plan(call, shape, problem.layout(), context, Pass::forward),
                               problem, call.workspace.data, stream);
  }
  for (const View& gradient : grad.tensors) {
    // No score depends on it.
    if (!shape.functions.has_gradient(gradient) || !shape.has_rows() || !shape.has_keys())
      Queue(stream).fill_with_zeros(gradient);
  }
  enqueue_backward(plan, problem, grad, scratch, passes, Queue(stream));
}

std::size_t workspace_bytes(const Attention& call, const Gradients& gradients) {
  const Shape shape(call);
  const GradientViews grad(gradients, shape);
  const Layout layout = std::max(Matrices(call, shape).layout(), grad.layout());
  const auto bytes = [&](bool from_lse) {
    return BackwardScratch(shape, grad, kernel_layout(shape, layout), from_lse, nullptr).bytes();
  };
  // The caller may add statistics once it has asked.
  return std::max({bytes(false), is_present(call.statistics) ? 0 : bytes(true),
                   ForwardScratch(shape, nullptr).bytes()});
}

}  // namespace attnjit
