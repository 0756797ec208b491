#include "runtime/launch/forward.hpp"

#include "generator/families/decode/family.hpp"
#include "generator/families/pair/family.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/families/pair.hpp"
#include "runtime/launch/memory_check.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/plan/dispatch.hpp"
#include "runtime/plan/passes.hpp"

namespace attnjit::runtime {

ForwardScratch::ForwardScratch(const Shape& shape, void* workspace)
    : grid(shape, false, workspace) {
  Scratch scratch(workspace, grid.bytes);
  bias_copy = add_bias_copy(shape, scratch);
  splits = {shape, scratch};
  bytes = scratch.bytes();
}

ForwardLaunch::ForwardLaunch(const LoadedKernel& kernel, const Problem& problem,
                             const Device& device, const ForwardScratch& scratch, Queue& queue)
    : loaded(kernel) {
  const Shape& shape = problem.shape;
  if (scratch.bias_copy && loaded.kernel.family == generator::pair::kFamily)
    copy_bias(shape, scratch.bias_copy, device, queue);
  describe_inputs(arguments.mainloop, loaded.kernel, problem, {.bias_copy = scratch.bias_copy});
  arguments.out = matrix_view(problem.out);
  arguments.lse = row_view(problem.lse);
  arguments.statistics = row_view(problem.statistics);
  arguments.only_if = problem.only_if;
  blocks = schedule_tiles(arguments.mainloop, loaded.kernel, shape, shape.heads(), device,
                          scratch.grid, queue);
}

void ForwardLaunch::enqueue(Queue& queue) const { queue.launch(loaded, blocks, &arguments); }

void enqueue_forward(const Plan& plan, const Problem& problem, const ForwardScratch& scratch,
                     CUstream stream) {
  const LoadedKernel& loaded = plan.kernel(generator::Pass::forward);
  Queue queue(stream);
  if (loaded.kernel.family == generator::decode::kFamily)
    return DecodeLaunch(plan, problem, scratch.splits).enqueue(queue);
  for_each_value_slice(loaded.kernel, [&](auto slice_of) {
    Problem part = problem;
    part.v = slice_of(problem.v);
    part.out = slice_of(problem.out);
    ForwardLaunch(loaded, part, plan.device, scratch, queue).enqueue(queue);
  });
}

}  // namespace attnjit::runtime

namespace attnjit {

using namespace runtime;

namespace {

// Statistics mean that a backward will follow, so its kernels compile beside the forward's.
void load_first_kernels(const Plan& plan, const Problem& problem) {
  if (problem.statistics) {
    WantedGradients likely = every_gradient(problem.shape);
    likely.tensors = false;
    Passes passes = backward_passes(plan.variant, likely, plan.overrides);
    passes.add_if(true, generator::Pass::forward);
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
  // Decoding can do without a workspace, by leaving the keys whole.
  if (call.workspace.bytes == 0 && shape.splits == 0 && !shape.batch_invariant) shape.splits = 1;
  const ContextScope context(stream, call.q.data);
  const Problem problem(call, shape);
  const Plan plan = plan_of(call, shape, problem.layout(), context);
  const ForwardScratch scratch(shape, call.workspace.data);
  const View workspace = workspace_view(call.workspace, scratch.bytes);
  const auto views = joined(problem.views(), workspace);
  require_separate(
      std::array<const View*, 4>{&problem.out, &problem.lse, &problem.statistics, &workspace},
      views);
  const MemoryCheck memory(views, context.ordinal(), stream);
  if (!shape.has_rows()) return;

  if (!plan.has_loaded(generator::Pass::forward)) load_first_kernels(plan, problem);
  enqueue_forward(plan, problem, scratch, stream);
}

std::size_t workspace_bytes(const Attention& call) {
  return ForwardScratch(Shape(call), nullptr).bytes;
}

}  // namespace attnjit
