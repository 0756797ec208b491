// The decode family's forward, and the merge of the rows whose keys it has split.

#include "generator/families/decode/family.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/families/decode/grid.hpp"

namespace attnjit::runtime::decode {
namespace {

using kernel::SplitMode;

kernel::DecodeArguments arguments_of(const Problem& problem, const kernel::DecodeGrid& grid,
                                     const SplitWorkspace& workspace) {
  kernel::DecodeArguments arguments = operands_of(problem);
  arguments.grid = grid;
  kernel::Divisor& gqa_ratio = arguments.call.heads.gqa_ratio;
  gqa_ratio = divisor_of(gqa_ratio.value / grid.head_parts.value);
  if (grid.splits == 1) return arguments;
  arguments.split_kv = {
      reinterpret_cast<kernel::SplitRow*>(row_view(workspace.rows).data),
      reinterpret_cast<float*>(row_view(workspace.slots).data),
      static_cast<unsigned>(all_rows(problem.shape)),
      grid.split_mode == SplitMode::stream_k ? 2 * grid.head_group_blocks.value * grid.room : 1};
  return arguments;
}

class DecodeLauncher final : public Launcher {
  void reserve(const WorkspaceRequest& request, Scratch& scratch) const override {
    static_cast<void>(SplitWorkspace(request, scratch));
  }

  void forward(const LoadedKernel& loaded, const Work& work) const override {
    const Device& device = work.plan.device;
    // A call that is redone only now and then is not worth a second launch.
    const SplitWorkspace workspace =
        work.problem.only_if != nullptr
            ? SplitWorkspace()
            : work.families.parts_of<SplitWorkspace>(generator::decode::kFamily);
    const kernel::DecodeGrid grid = grid_of(loaded.kernel, work.problem, device, workspace);
    const kernel::DecodeArguments arguments = arguments_of(work.problem, grid, workspace);
    work.queue.launch(loaded, std::int64_t{grid.workers} * grid.head_group_blocks.value,
                      &arguments);
    if (arguments.split_kv.rows == nullptr) return;
    constexpr std::int64_t kMergeBlocks = 2;  // on each multiprocessor
    launch_merge(arguments, work,
                 divide_up(kMergeBlocks * device.multiprocessors,
                           kernel::merge_slices(arguments.value_size)));
  }
};

}  // namespace

const Launcher& launcher() {
  static constexpr DecodeLauncher kLauncher{};
  return kLauncher;
}

}  // namespace attnjit::runtime::decode
