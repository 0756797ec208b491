#include "runtime/forward.hpp"

#include "runtime/arguments.hpp"
#include "runtime/launch.hpp"
#include "runtime/memory_check.hpp"
#include "runtime/passes.hpp"

namespace attnjit::runtime {

ForwardLaunch::ForwardLaunch(const LoadedKernel& kernel, const Problem& problem,
                             const Device& device, void* workspace, CUstream stream)
    : loaded(kernel) {
  describe_inputs(arguments.pipeline, loaded.kernel, problem);
  arguments.out = row_view(problem.out);
  arguments.lse = row_view(problem.lse);
  arguments.statistics = row_view(problem.statistics);
  blocks = deal_tiles(arguments.pipeline, loaded.kernel, problem.shape, problem.shape.heads(),
                      device, workspace, stream);
}

void ForwardLaunch::enqueue(CUstream stream) const { launch(loaded, blocks, &arguments, stream); }

}  // namespace attnjit::runtime

namespace attnjit {

using namespace runtime;

namespace {

// Statistics mean that a backward will follow, so its kernels compile beside the forward's.
void load_first_kernels(const Plan& plan, const Problem& problem) {
  if (problem.statistics) {
    Passes passes = backward_passes(plan.variant, every_gradient(problem.shape));
    passes.add_if(true, generator::Pass::forward);
    try {
      return load_kernels({&plan, 1}, passes);
    } catch (const std::exception&) {
      // Each pass fails again, and says why, if the call really needs it.
    }
  }
  load_kernels({&plan, 1}, forward_passes(plan.variant));
}

}  // namespace

void forward(const Attention& call, Stream stream) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data);
  // Before the problem, or an odd head size would be blamed on its strides.
  const Plan plan = plan_of(shape, context, call.schedule);
  const Problem problem(call, shape);
  const View workspace = workspace_view(call.workspace, tile_list_bytes(shape, shape.queries));
  const auto views = joined(problem.views(), workspace);
  require_separate(std::array{&problem.out, &problem.lse, &problem.statistics, &workspace}, views);
  const MemoryCheck memory(views, context.ordinal(), stream);
  if (!shape.has_rows()) return;

  if (!plan.has_loaded(generator::Pass::forward)) load_first_kernels(plan, problem);
  ForwardLaunch(plan.kernel(generator::Pass::forward), problem, plan.device, call.workspace.data,
                stream)
      .enqueue(stream);
}

std::size_t workspace_bytes(const Attention& call) {
  const Shape shape(call);
  return tile_list_bytes(shape, shape.queries);
}

}  // namespace attnjit
