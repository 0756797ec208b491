// The decode family's forward, and the merge of the rows whose keys it has split.

#include <algorithm>

#include "generator/families/decode/family.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/families/decode/split_kv.hpp"

namespace attnjit::runtime::decode {
namespace {

using kernel::SplitMode;

kernel::DecodeArguments arguments_of(const Problem& problem, const kernel::DecodeGrid& grid,
                                     const SplitWorkspace& workspace) {
  const Shape& shape = problem.shape;
  const bool splits_keys = grid.splits != 1;
  return {
      .call = call_of(problem),
      .q = matrix_view(problem.q),
      .k = matrix_view(problem.k),
      .v = matrix_view(problem.v),
      .key_scales = strided_view(shape.k_scale),
      .value_scales = strided_view(shape.v_scale),
      .key_heads = {divisor_of(shape.group_key_heads),
                    divisor_of(shape.heads() / shape.key_heads())},
      .grid = grid,
      .split_kv = {splits_keys ? reinterpret_cast<kernel::SplitRow*>(row_view(workspace.rows).data)
                               : nullptr,
                   reinterpret_cast<float*>(row_view(workspace.slots).data),
                   static_cast<unsigned>(all_rows(shape)),
                   grid.split_mode == SplitMode::stream_k
                       ? 2 * grid.head_group_blocks.value * grid.room
                       : 1},
      .out = matrix_view(problem.out),
      .lse = row_view(problem.lse),
      .statistics = row_view(problem.statistics),
      .type = element_of(shape.out_dtype),
      .value_size = static_cast<int>(shape.value_size),
      .heads = divisor_of(shape.heads()),
      .queries = divisor_of(shape.queries),
      .only_if = problem.only_if};
}

class DecodeLauncher final : public Launcher {
  void reserve(const WorkspaceRequest& request, Scratch& scratch) const override {
    static_cast<void>(SplitWorkspace(request, scratch));
  }

  void forward(const LoadedKernel& loaded, const Work& work) const override {
    const Device& device = work.plan.device;
    // The merge would not heed the flag, and whole rows need none.
    const SplitWorkspace workspace =
        work.problem.only_if != nullptr
            ? SplitWorkspace()
            : work.families.parts_of<SplitWorkspace>(generator::decode::kFamily);
    const kernel::DecodeGrid grid = grid_of(loaded.kernel, work.problem, device, workspace);
    const kernel::DecodeArguments arguments = arguments_of(work.problem, grid, workspace);
    work.queue.launch(loaded, std::int64_t{grid.workers} * grid.head_group_blocks.value,
                      &arguments);
    if (arguments.split_kv.rows == nullptr) return;
    const std::int64_t blocks = std::min<std::int64_t>(
        divide_up(arguments.split_kv.count, kernel::kMergeWarps), device.multiprocessors);
    work.queue.launch(work.plan.kernel(generator::Pass::merge_splits), blocks, &arguments);
  }
};

}  // namespace

const Launcher& launcher() {
  static constexpr DecodeLauncher kLauncher{};
  return kLauncher;
}

}  // namespace attnjit::runtime::decode
