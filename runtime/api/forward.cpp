// The forward: every check, then its plan's kernels.

#include "runtime/launch/forward.hpp"

#include <optional>

#include "runtime/api/recorded_plan.hpp"
#include "runtime/call/memory_check.hpp"
#include "runtime/plan/passes.hpp"

namespace attnjit {
namespace {

using namespace runtime;

// Statistics mean that a backward will follow, so its kernels compile beside the forward's.
void load_first_kernels(const Plan& plan, const Problem& problem) {
  if (problem.statistics) {
    WantedGradients likely = every_gradient(problem.shape);
    likely.tensors = false;
    Passes passes = backward_passes(plan.variant, likely, plan.overrides);
    passes.add(generator::Pass::forward);
    try {
      return load_kernels(plan, passes);
    } catch (const std::exception&) {
      // Each pass fails again, and says why, if the call really needs it.
    }
  }
  load_kernels(plan, forward_passes(plan.variant, plan.overrides));
}

}  // namespace

void forward(const Attention& call, Stream stream) {
  Shape shape(call);
  shape.reuses_plan = call.reuse_plan;
  // Decoding can do without a workspace, by leaving the keys whole.
  if (call.workspace.bytes == 0 && shape.splits == 0 && !shape.batch_invariant) shape.splits = 1;
  const ContextScope context(stream, call.q.data);
  const Problem problem(call, shape);
  const Plan plan = recorded_plan(call, shape, problem.layout(), context, generator::Pass::forward);
  std::optional<ForwardScratch> scratch(std::in_place, shape, call.workspace.data);
  const std::size_t wanted = scratch->bytes();
  if (wanted > call.workspace.bytes) {
    shape.is_frugal = true;
    shape.needs_summary = (shape.mask || shape.key_mask) && shape.has_rows() &&
                          plan.kernel(generator::Pass::forward).kernel.variant.is_summarised();
    scratch.emplace(shape, call.workspace.data);
  }
  const View workspace = workspace_view(
      call.workspace, scratch->bytes() <= call.workspace.bytes ? scratch->bytes() : wanted);
  const auto views = joined(problem.views(), workspace);
  require_separate(
      joined(problem.out, problem.lse, problem.statistics, shape.mask_summary, workspace), views);
  const MemoryCheck memory(views, context.ordinal(), stream);
  if (!shape.has_rows()) return;

  if (!plan.has_loaded(generator::Pass::forward)) load_first_kernels(plan, problem);
  enqueue_forward(plan, problem, *scratch, Queue(stream));
}

std::size_t workspace_bytes(const Attention& call) {
  return ForwardScratch(Shape(call), nullptr).bytes();
}

std::size_t mask_summary_bytes(const Attention& call) {
  return SummaryWorkspace::kept_bytes(Shape(call));
}

}  // namespace attnjit
