#include "runtime/launch/families/decode/grid.hpp"

#include <algorithm>

#include "generator/families/decode/family.hpp"
#include "generator/select/families.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime::decode {
namespace {

using generator::decode::kFewestStageKeys;
using generator::decode::kMostTileRows;
using kernel::SplitMode;

constexpr std::int64_t kMostHeadGroupBlocks = 8;

// That can share their keys.
std::int64_t most_queries(const Shape& shape) { return shape.key_indices ? 1 : shape.queries; }

// Two for each row of a tile, for as many blocks as can get work. Under GQA, all query heads of a
// key head can be in one tile.
std::int64_t stream_k_slots(const Shape& shape, std::int64_t tile_rows) {
  constexpr double kMostBlocks = 528;
  constexpr std::int64_t kMostFloats = std::int64_t{8} << 20;
  const double stages = static_cast<double>(all_rows(shape)) *
                        static_cast<double>(divide_up(shape.keys, kFewestStageKeys));
  const auto blocks = static_cast<std::int64_t>(std::min(stages, kMostBlocks));
  return std::min<std::int64_t>(2 * blocks * tile_rows,
                                kMostFloats / kernel::slot_floats(shape.value_size));
}

// As DecodeGrid::head_parts explains. No part has a tile that is not full, where that is known.
std::int64_t head_parts_of(const generator::Kernel& kernel, const Shape& shape,
                           std::int64_t gqa_ratio) {
  if (!kernel.variant.is_wide()) return 1;
  const std::int64_t queries = shape.q_starts || shape.key_indices ? 1 : shape.queries;
  std::int64_t parts = kMostHeadGroupBlocks;
  while (parts > 1 &&
         (gqa_ratio % parts != 0 || gqa_ratio / parts * queries % kernel.schedule.block_m != 0))
    --parts;
  return parts;
}

}  // namespace

kernel::DecodeGrid grid_of(const generator::Kernel& kernel, const Problem& problem,
                           const Device& device, const SplitWorkspace& workspace) {
  // Whole tiles save the merge. That is worth so many more stages for the busiest worker, or
  // leaving the workers busy for only this part of the time.
  constexpr std::int64_t kMergeStages = 2;
  constexpr double kEvenEnough = 0.9;
  const Shape& shape = problem.shape;
  const std::int64_t tile_rows = kernel.schedule.block_m;
  const std::int64_t parts =
      head_parts_of(kernel, shape, shape.heads() / problem.stored_key_heads());
  const std::int64_t key_heads = problem.stored_key_heads() * parts;
  const std::int64_t rows = most_queries(shape) * (shape.heads() / key_heads);
  const bool may_be_long = generator::decode::is_long(kernel, rows);
  const std::int64_t resident = resident_blocks(kernel, device, shape.sm_margin);
  std::int64_t head_group_blocks = std::min(kMostHeadGroupBlocks, resident);
  while (key_heads % head_group_blocks != 0) --head_group_blocks;

  // The most that the batch can have.
  const std::int64_t entries = shape.key_indices ? shape.batch * shape.queries : shape.batch;
  const std::int64_t units =
      key_heads / head_group_blocks *
      (shape.q_starts ? shape.most_tiles(rows, tile_rows) : entries * divide_up(rows, tile_rows));
  const std::int64_t stages = divide_up(shape.keys, generator::decode::stage_keys(kernel, rows));
  // Only a packed batch can have both kinds of sequence.
  const std::int64_t short_room = may_be_long && shape.q_starts ? tile_rows / 2 : 0;
  std::int64_t workers = resident / head_group_blocks;
  const auto grid = [&](SplitMode split_mode, std::int64_t splits, std::int64_t room) {
    const std::int64_t work_items = units * (split_mode == SplitMode::stream_k ? stages : splits);
    return kernel::DecodeGrid{
        divisor_of(head_group_blocks),
        static_cast<unsigned>(std::min(workers, work_items)),
        static_cast<unsigned>(key_heads / head_group_blocks),
        split_mode,
        static_cast<unsigned>(splits),
        static_cast<unsigned>(room),
        static_cast<unsigned>(short_room),
        may_be_long ? 1 : 0,
        divisor_of(parts),
        static_cast<unsigned>(
            split_mode == SplitMode::stream_k
                ? divide_up(std::min(workers, work_items), std::max<std::int64_t>(units, 1)) + 1
                : splits)};
  };
  if (workspace.split_mode != SplitMode::stream_k)
    return grid(workspace.split_mode, workspace.splits, workspace.room);

  const std::int64_t whole = divide_up(units, workers) * stages;
  const std::int64_t shared = divide_up(units * stages, workers);
  const bool is_even = whole - shared <= kMergeStages ||
                       static_cast<double>(shared) >= kEvenEnough * static_cast<double>(whole);
  if (stages == 1 || (!shape.is_ragged() && is_even)) return grid(SplitMode::fixed_count, 1, 1);
  const std::int64_t room = short_room + std::min(rows, tile_rows);
  workers = std::min(workers, workspace.slots.sizes[kRow] / (2 * room * head_group_blocks));
  return grid(SplitMode::stream_k, 0, room);
}

SplitWorkspace::SplitWorkspace(const WorkspaceRequest& request, Scratch& scratch) {
  const Shape& shape = request.shape;
  if (request.gradients != nullptr || !shape.has_rows() ||
      !request.on_hopper.has(generator::Feature::decoding) ||
      !can_serve(generator::decode::kFamily, request.on_hopper)) {
    return;
  }
  // Rows and slots are counted in 32 bits.
  const auto require_countable = [](std::int64_t count) {
    if (count > INT32_MAX)
      refuse("q: expected batch * queries * heads * splits below 2^31 to decode, found {}", count);
  };
  require_countable(all_rows(shape));
  const std::int64_t most_stages = divide_up(shape.keys, kFewestStageKeys);
  if (shape.splits == 1 || most_stages <= 1 || shape.features.has(generator::Feature::invariant))
    return;

  std::int64_t count = 0;
  if (shape.splits > 0) {
    splits = room = std::min(shape.splits, most_stages);
    count = all_rows(shape) * room;
  } else if (shape.batch_invariant) {
    if (shape.keys <= kernel::kInvariantSplitKeys ||
        2 * shape.queries > kernel::kMostInvariantSplits)
      return;
    split_mode = SplitMode::batch_invariant;
    splits = kernel::kMostInvariantSplits / shape.queries;
    room = std::min(splits, divide_up(shape.keys, kernel::kInvariantSplitKeys));
    count = all_rows(shape) * room;
  } else {
    split_mode = SplitMode::stream_k;
    const std::int64_t tile_rows =
        std::min<std::int64_t>(most_queries(shape) * shape.group_heads, kMostTileRows);
    // A packed batch's short sequences have slots of their own.
    count = stream_k_slots(shape, tile_rows + (shape.q_starts ? tile_rows : 0));
  }
  require_countable(count);
  rows =
      scratch.add(DType::i32, {1, 1, 1, all_rows(shape), sizeof(kernel::SplitRow) / sizeof(int)});
  slots = scratch.add(DType::f32, {1, 1, 1, count, kernel::slot_floats(shape.value_size)});
}

}  // namespace attnjit::runtime::decode
