// The portable family's threads copy their operands themselves. With wide heads, their unfinished
// sums wait in the workspace.

#include <algorithm>

#include "generator/families/portable/family.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/mainloop.hpp"

namespace attnjit::runtime::portable {
namespace {

using generator::portable::kFamily;
using generator::portable::kMostSliceColumns;
using generator::portable::kMostWideRows;

// Room for as many of a wide kernel's blocks as can run, up to a cap that always holds one.
struct WideSums {
  WideSums(const WorkspaceRequest& request, Scratch& scratch) {
    if (!request.on_hopper.is_wide()) return;
    constexpr std::int64_t kMostBlocks = 256;
    constexpr std::int64_t kMostFloats = std::int64_t{64} << 20;
    const Shape& shape = request.shape;
    const bool is_backward = request.gradients != nullptr;
    const std::int64_t rows = std::max(shape.queries, is_backward ? shape.keys : 0);
    const std::int64_t columns = std::max(shape.value_size, is_backward ? shape.head_size : 0);
    const std::int64_t tiles = shape.most_tiles(rows, kMostWideRows) * shape.heads();
    const std::int64_t floats =
        std::min(tiles, kMostBlocks) * kMostWideRows *
        generator::round_up(std::min(columns, generator::kLargestSize), kMostSliceColumns);
    sums = scratch.add(DType::f32, {1, 1, 1, 1, std::min(floats, kMostFloats)});
  }

  View sums;
};

class PortableLauncher final : public MainloopLauncher {
  void reserve(const WorkspaceRequest& request, Scratch& scratch) const override {
    static_cast<void>(WideSums(request, scratch));
  }

  void describe_operands(kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                         const Operands& operands, const Work& work) const override {
    mainloop.resident_qk.view = matrix_view(operands.resident_qk);
    mainloop.resident_vo.view = matrix_view(operands.resident_vo);
    mainloop.streamed_qk.view = matrix_view(operands.streamed_qk);
    mainloop.streamed_vo.view = matrix_view(operands.streamed_vo);
    if (kernel.variant.has(generator::Feature::staged_bias))
      mainloop.staged_bias.view = matrix_view(expanded_bias(work.shape));
  }

  std::int64_t schedule(kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                        std::int64_t heads, const Work& work) const override {
    std::int64_t blocks = resident_blocks(kernel, work.plan.device, work.shape.sm_margin);
    if (kernel.partial_sum_bytes > 0) {
      const View sums = work.families.parts_of<WideSums>(kFamily).sums;
      mainloop.partial_sums = row_view(sums).data;
      blocks = std::min(blocks, sums.bytes / kernel.partial_sum_bytes);
    }
    blocks = work.tiles.schedule(mainloop, kernel, work.shape, heads, blocks, work.plan.device,
                                 work.queue);
    // With a block for each work item, the GPU itself gives them to whichever multiprocessor is
    // free.
    constexpr std::int64_t kMostBlocks = 1 << 24;
    const std::int64_t work_items = work_items_of(mainloop, work.shape);
    const bool is_persistent = kernel.partial_sum_bytes > 0 || work.shape.is_sparse() ||
                               work.shape.sm_margin > 0 || work_items > kMostBlocks;
    return is_persistent ? blocks : work_items;
  }
};

}  // namespace

const Launcher& launcher() {
  static constexpr PortableLauncher kLauncher{};
  return kLauncher;
}

}  // namespace attnjit::runtime::portable
