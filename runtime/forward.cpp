#include "runtime/forward.hpp"

#include "runtime/arguments.hpp"
#include "runtime/dispatch.hpp"
#include "runtime/grid.hpp"
#include "runtime/launch.hpp"
#include "runtime/memory_check.hpp"
#include "runtime/passes.hpp"

namespace attnjit::runtime {

ForwardLaunch::ForwardLaunch(const LoadedKernel& kernel, const Problem& problem,
                             const Device& device, void* workspace, CUstream stream)
    : loaded(kernel) {
  describe_inputs(arguments.pipeline, loaded.kernel, problem);
  arguments.out = matrix_view(problem.out);
  arguments.lse = row_view(problem.lse);
  arguments.statistics = row_view(problem.statistics);
  blocks = deal_tiles(arguments.pipeline, loaded.kernel, problem.shape, problem.shape.heads(),
                      device, {problem.shape, false, workspace}, stream);
}

void ForwardLaunch::enqueue(CUstream stream) const { launch(loaded, blocks, &arguments, stream); }

}  // namespace attnjit::runtime

namespace attnjit {

using namespace runtime;

namespace {

// Statistics mean that a backward will follow, so its kernels compile beside the forward's.
void load_first_kernels(const Plan& plan, const Problem& problem) {
  if (problem.statistics) {
    Passes passes = backward_passes(plan.variant, every_gradient(problem.shape), plan.overrides);
    passes.add_if(true, generator::Pass::forward);
    try {
      return load_kernels(plan, passes);
    } catch (const std::exception&) {
      // Each pass fails again, and says why, if the call really needs it.
    }
  }
  load_kernels(plan, forward_passes(plan.variant));
}

}  // namespace

void forward(const Attention& call, Stream stream) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data);
  const Problem problem(call, shape);
  const Plan plan = plan_of(call, shape, problem.are_aligned(), context);
  const View workspace = workspace_view(call.workspace, GridWorkspace(shape, false).bytes());
  const auto views = joined(problem.views(), workspace);
  require_separate(
      std::array<const View*, 4>{&problem.out, &problem.lse, &problem.statistics, &workspace},
      views);
  const MemoryCheck memory(views, context.ordinal(), stream);
  if (!shape.has_rows()) return;

  if (!plan.has_loaded(generator::Pass::forward)) load_first_kernels(plan, problem);
  const LoadedKernel& loaded = plan.kernel(generator::Pass::forward);
  for_each_value_slice(loaded.kernel, [&](auto slice_of) {
    Problem part = problem;
    part.v = slice_of(problem.v);
    part.out = slice_of(problem.out);
    ForwardLaunch(loaded, part, plan.device, call.workspace.data, stream).enqueue(stream);
  });
}

std::size_t workspace_bytes(const Attention& call) {
  return GridWorkspace(Shape(call), false).bytes();
}

}  // namespace attnjit
