// The serving family's three kernels: the plan, the forward, and the merge of the rows whose keys
// the plan has split. No launch goes by a length, so one CUDA graph serves every mix of them.

#include <algorithm>

#include "generator/families/serving/family.hpp"
#include "generator/select/families.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/families/serving/boxes.hpp"
#include "runtime/launch/tiles/split_kv.hpp"
#include "runtime/support/refuse.hpp"
#include "templates/abi/serving_arguments.h"
#include "templates/serving/layout.h"

namespace attnjit::runtime::serving {
namespace {

using generator::Pass;
using generator::serving::kFamily;
using generator::serving::kFewestBlockKeys;
using generator::serving::kFewestTileRows;

// With key indices, no two queries share their keys.
std::int64_t planned_sequences(const Shape& shape) {
  return shape.key_indices ? shape.batch * shape.queries : shape.sequences;
}

struct PlanWorkspace {
  PlanWorkspace(const WorkspaceRequest& request, Scratch& scratch) {
    const Shape& shape = request.shape;
    if (request.gradients != nullptr || !shape.has_rows() || !can_serve(kFamily, request.on_hopper))
      return;
    // Rows and work items are counted in 32 bits.
    if (all_rows(shape) > INT32_MAX / 2)
      refuse("q: expected batch * queries * heads below 2^30, found {}", all_rows(shape));

    constexpr std::int64_t kMostSlotFloats = std::int64_t{9} << 19;
    const std::int64_t most_splits = divide_up(shape.keys, 2 * kFewestBlockKeys);
    const bool may_split = !shape.batch_invariant && shape.splits != 1 && most_splits > 1;
    const std::int64_t floats = kernel::slot_floats(shape.value_size);
    room = may_split ? std::min(all_rows(shape) * most_splits, kMostSlotFloats / floats) : 0;

    // Tangled offsets add a segment. Few sequences are split finely, and each split has a slot.
    const std::int64_t whole =
        divide_up(shape.batch * shape.queries * shape.group_heads, kFewestTileRows) +
        planned_sequences(shape) + 3;
    capacity = whole + std::min<std::int64_t>(room, kernel::kMostSplitTiles);
    plan = add<kernel::ServingPlan>(scratch, 1);
    tiles = add<kernel::PlannedTile>(scratch, capacity);
    stray_pages = add<int>(scratch, planned_sequences(shape));
    if (room == 0) return;
    rows = add<kernel::SplitRow>(scratch, all_rows(shape));
    slots = add<float>(scratch, room * floats);
  }

  template <class Item>
  static Item* add(Scratch& scratch, std::int64_t count) {
    const View view = scratch.add(DType::i8, {1, 1, 1, count, sizeof(Item)});
    return reinterpret_cast<Item*>(row_view(view).data);
  }

  kernel::ServingPlan* plan = nullptr;
  kernel::PlannedTile* tiles = nullptr;
  int* stray_pages = nullptr;
  kernel::SplitRow* rows = nullptr;
  float* slots = nullptr;
  std::int64_t capacity = 0;
  std::int64_t room = 0;
};

// With latent attention, k and v become the two parts of a row that the kernel loads.
Problem as_loaded(Problem problem) {
  const Shape& shape = problem.shape;
  if (!shape.values_in_keys) return problem;
  const auto [keys, values] = kernel::serving::block_columns(
      static_cast<int>(shape.head_size), static_cast<int>(shape.value_size), true);
  problem.v = problem.k.columns(0, values);
  problem.k = problem.k.columns(values, keys);
  return problem;
}

class ServingLauncher final : public Launcher {
  void reserve(const WorkspaceRequest& request, Scratch& scratch) const override {
    static_cast<void>(PlanWorkspace(request, scratch));
  }

  void forward(const LoadedKernel& loaded, const Work& work) const override {
    const Shape& shape = work.shape;
    const Problem problem = as_loaded(work.problem);
    const Device& device = work.plan.device;
    const auto workspace = work.families.parts_of<PlanWorkspace>(kFamily);
    // A forward that may do nothing would leave the merge no rows.
    const std::int64_t room = work.problem.only_if != nullptr ? 0 : workspace.room;
    const std::int64_t blocks = resident_blocks(loaded.kernel, device, shape.sm_margin);
    kernel::ServingArguments arguments{operands_of(problem),
                                       workspace.plan,
                                       workspace.tiles,
                                       workspace.stray_pages,
                                       static_cast<unsigned>(workspace.capacity),
                                       static_cast<unsigned>(room),
                                       static_cast<unsigned>(blocks),
                                       static_cast<int>(planned_sequences(shape)),
                                       divisor_of(work.problem.stored_key_heads()),
                                       divisor_of(loaded.kernel.schedule.block_m),
                                       divisor_of(loaded.kernel.schedule.block_n)};
    arguments.split_kv = {workspace.rows, workspace.slots, static_cast<unsigned>(all_rows(shape)),
                          1};

    arguments.rehearsing_blocks = shape.reuses_plan ? 0 : 2;
    map_boxes(arguments, loaded.kernel, problem);

    const std::int64_t searchers = shape.page_table ? std::min(shape.sequences, blocks) : 0;
    if (!shape.reuses_plan)
      work.queue.launch(work.plan.kernel(Pass::plan_serving), 1 + searchers, &arguments);
    work.queue.launch(loaded, blocks, &arguments);
    if (room == 0) return;
    constexpr std::int64_t kMergeBlocks = 2;  // on each multiprocessor
    arguments.only_if = &workspace.plan->has_splits;
    launch_merge(arguments, work,
                 divide_up(kMergeBlocks * blocks, kernel::merge_slices(arguments.value_size)));
  }
};

}  // namespace

const Launcher& launcher() {
  static constexpr ServingLauncher kLauncher{};
  return kLauncher;
}

}  // namespace attnjit::runtime::serving
