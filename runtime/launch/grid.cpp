#include "runtime/launch/grid.hpp"

#include <algorithm>

#include "generator/families/hopper/family.hpp"
#include "generator/families/pair/family.hpp"
#include "generator/families/portable/family.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/families/pair.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

using generator::Pass;
using generator::round_up;
using generator::hopper::kGroupRows;

constexpr std::int64_t kPartitionsBytes = sizeof(kernel::GridPartitions);
constexpr std::int64_t kFloatBytes = sizeof(float);

// Room for as many of a wide kernel's blocks as can run, up to a cap that always holds one.
std::int64_t wide_sum_bytes(const Shape& shape, std::int64_t rows, std::int64_t columns) {
  using namespace generator::portable;
  constexpr std::int64_t kMostBlocks = 256;
  constexpr std::int64_t kMostBytes = std::int64_t{256} << 20;
  const std::int64_t tiles = shape.most_tiles(rows, kMostWideRows) * shape.heads();
  return std::min(std::min(tiles, kMostBlocks) * kMostWideRows * kFloatBytes *
                      round_up(std::min(columns, kLargestSize), kMostSliceColumns),
                  kMostBytes);
}

std::int64_t most_query_splits(const Shape& shape) {
  constexpr std::int64_t kMostBlocks = 768;
  constexpr std::int64_t kFewestQueries = 256;  // that make up for writing and reading partial sums
  if (!shape.has_keys()) return 1;
  return std::max<std::int64_t>(
      std::min(kMostBlocks / (shape.batch * shape.key_heads()),
               shape.heads() / shape.key_heads() * shape.queries / kFewestQueries),
      1);
}

kernel::RegularTiles regular_tiles(const Shape& shape, std::int64_t heads,
                                   const generator::Kernel& kernel, std::int64_t blocks) {
  const bool key_rows = has_key_rows(kernel.variant.pass);
  const std::int64_t rows = key_rows ? shape.keys : shape.queries;
  const std::int64_t tiles_per_head = divide_up(rows, kernel.schedule.block_m);
  const std::int64_t tiles = shape.batch * heads * tiles_per_head;
  // The shape's own limit is for tiles of 64 rows, and a schedule may have shorter ones.
  if (tiles > INT32_MAX)
    refuse("q: expected batch * heads * ceil(length / {}) below 2^31, found {}",
           kernel.schedule.block_m, tiles);
  // Batch entries that share a bias run together, and so find it in L2.
  const bool batch_is_inner =
      shape.bias && shape.bias.strides[kBatch] == 0 && shape.bias.strides[kRow] != 0;
  kernel::RegularTiles grid{.tiles_per_head = divisor_of(tiles_per_head),
                            .inner = divisor_of(batch_is_inner ? shape.batch : heads),
                            .batch_is_inner = batch_is_inner ? 1 : 0,
                            .work_items = static_cast<unsigned>(tiles),
                            .pairs = 0,
                            .last_heads = divisor_of(1),
                            .paired_heads = 0,
                            .first_row = 0};
  if (shape.band == generator::MaskKind::none) return grid;

  // One more round of pairs, taken apart, lets the blocks end evenly. Short heads would lose more
  // by reading their keys again in each round.
  constexpr std::int64_t kShortestToSpread = 1024;
  const std::int64_t spread = rows >= kShortestToSpread ? 1 : 0;
  const std::int64_t paired_rounds = std::max<std::int64_t>(tiles / (2 * blocks) - spread, 0);
  std::int64_t paired_heads = paired_rounds * 2 * blocks / tiles_per_head;
  if (tiles_per_head % 2 != 0) paired_heads -= paired_heads % 2;
  grid.paired_heads = static_cast<unsigned>(paired_heads);
  grid.pairs = static_cast<unsigned>(paired_heads * tiles_per_head / 2);
  grid.work_items -= grid.pairs;
  grid.last_heads = divisor_of(shape.batch * heads - paired_heads);
  // Warpgroups with no rows go to the tile that sees the least: of queries, the first.
  if (!key_rows && kernel.family == generator::hopper::kFamily) {
    grid.first_row =
        static_cast<int>(rows - tiles_per_head * kernel.schedule.block_m) / kGroupRows * kGroupRows;
  }
  return grid;
}

// How many batch entries and heads have a list of tiles to themselves.
std::pair<std::int64_t, std::int64_t> distinct_lists(const Shape& shape, std::int64_t heads) {
  if (!shape.is_sparse()) return {1, 1};
  const MaskPlanes mask(shape);
  return {shape.is_ragged() ? 1 : mask.batch, mask.heads > 1 ? heads : 1};
}

kernel::TileList tile_list(const generator::Kernel& kernel, const Shape& shape, std::int64_t heads,
                           std::int64_t blocks, const GridWorkspace& workspace) {
  const bool key_rows = has_key_rows(kernel.variant.pass);
  const int tile_rows = kernel.schedule.block_m;
  const auto [listed_batches, listed_heads] = distinct_lists(shape, heads);
  const std::int64_t capacity =
      shape.is_sparse() ? tile_slots(shape, key_rows, tile_rows) / listed_batches
                        : shape.most_tiles(key_rows ? shape.keys : shape.queries, tile_rows);
  const std::int64_t planes = heads * (shape.is_ragged() ? 1 : shape.batch);
  // A section is as small as can still be divided evenly, so that its keys stay in L2.
  constexpr int kHalfRoundsInSection = 7;
  std::int64_t section = std::min(divide_up(kHalfRoundsInSection * blocks, 2 * capacity), planes);
  while (planes % section != 0) ++section;
  return {reinterpret_cast<kernel::ListedTile*>(workspace.data + kPartitionsBytes),
          reinterpret_cast<kernel::GridPartitions*>(workspace.data),
          static_cast<unsigned>(capacity),
          static_cast<unsigned>(planes),
          divisor_of(section),
          divisor_of(heads),
          static_cast<unsigned>(listed_batches > 1 ? listed_heads * capacity : 0),
          static_cast<unsigned>(listed_heads > 1 ? capacity : 0)};
}

void list_tiles(const kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                const Shape& shape, std::int64_t blocks, const Device& device,
                const GridWorkspace& workspace, Queue& queue) {
  const std::int64_t heads = mainloop.list.heads.value;
  const auto [listed_batches, listed_heads] = distinct_lists(shape, heads);
  const std::int64_t lists = listed_batches * listed_heads;
  const std::int64_t slots = MaskPlanes(shape).heads * mainloop.ranges.head_slots;
  const std::int64_t mask_lines = slots > 0 ? workspace.ranges.mask_lines() / slots : 0;
  const kernel::ListTilesArguments arguments{
      mainloop.call.sequences,
      mainloop.call.pages,
      mainloop.call.band,
      mainloop.list,
      has_key_rows(kernel.variant.pass) ? 1 : 0,
      kernel.schedule.block_m,
      static_cast<int>(blocks),
      mainloop.ranges,
      static_cast<int>(listed_heads),
      static_cast<int>(mainloop.ranges.head_step != 0 ? shape.heads() / heads : 1),
      shape.is_ragged() ? 1 : 0,
      static_cast<unsigned>(lists),
      static_cast<unsigned>(mask_lines),
      mainloop.call.functions};
  queue.launch(Plan(device, kernel.variant, 0, {}).kernel(Pass::list_tiles),
               lists + (mask_lines > 0 ? slots : 0), &arguments);
}

}  // namespace

GridWorkspace::GridWorkspace(const Shape& shape, bool is_backward, void* workspace)
    : data(static_cast<char*>(workspace)) {
  const std::int64_t rows = is_backward ? std::max(shape.queries, shape.keys) : shape.queries;
  const generator::Variant variant = shape.variant({});
  if (shape.is_ragged() || shape.is_sparse()) {
    const auto slots = [&](bool key_rows) {
      return tile_slots(shape, key_rows, variant.fewest_sparse_rows());
    };
    const std::int64_t tiles =
        shape.is_sparse() ? MaskPlanes(shape).heads * std::max(slots(false), slots(is_backward))
                          : shape.most_tiles(rows, generator::portable::kStripRows);
    list_bytes =
        round_up(kPartitionsBytes + tiles * std::int64_t{sizeof(kernel::ListedTile)}, kVectorBytes);
  }
  if (variant.is_wide()) {
    sum_bytes =
        wide_sum_bytes(shape, rows, std::max(is_backward ? shape.head_size : 0, shape.value_size));
  } else if (is_backward && variant.fits_dk_and_dv() && shape.dtype != DType::f32) {
    const std::int64_t splits = most_query_splits(shape);
    sum_bytes = (splits > 1 ? splits : 0) * shape.batch * shape.key_heads() *
                round_up(variant.short_keys, 2 * kGroupRows) *
                (round_up(shape.head_size, 8) + round_up(shape.value_size, 8)) * kFloatBytes;
  }
  Scratch scratch(workspace, list_bytes + sum_bytes);
  ranges = {shape, is_backward, scratch};
  bytes = scratch.bytes();
}

std::int64_t resident_blocks(const generator::Kernel& kernel, const Device& device) {
  return std::int64_t{device.multiprocessors} * kernel.blocks_per_multiprocessor;
}

std::int64_t schedule_tiles(kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                            const Shape& shape, std::int64_t heads, const Device& device,
                            const GridWorkspace& workspace, Queue& queue) {
  if (kernel.family == generator::pair::kFamily)
    return schedule_batch_slices(mainloop, kernel, shape, device);
  std::int64_t blocks = resident_blocks(kernel, device);
  if (kernel.partial_sum_bytes > 0) {
    mainloop.partial_sums = workspace.sums();
    blocks =
        std::min(blocks, static_cast<std::int64_t>(workspace.sum_bytes) / kernel.partial_sum_bytes);
  }
  if (!shape.is_ragged() && !shape.is_sparse()) {
    mainloop.regular = regular_tiles(shape, heads, kernel, blocks);
    return std::min<std::int64_t>(blocks, mainloop.regular.work_items);
  }
  if (shape.is_sparse())
    mainloop.ranges = workspace.ranges.write(kernel, shape, mainloop.call, device, queue);
  mainloop.list = tile_list(kernel, shape, heads, blocks, workspace);
  blocks = std::min(blocks, std::int64_t{mainloop.list.capacity} * mainloop.list.planes);
  list_tiles(mainloop, kernel, shape, blocks, device, workspace, queue);
  return blocks;
}

int fused_query_splits(const generator::Kernel& kernel, const Shape& shape, const Device& device) {
  constexpr double kCostOfSplit = 128;  // in queries: loading the keys, and handing on the sums
  const std::int64_t tiles = shape.batch * shape.key_heads();
  const double queries =
      static_cast<double>(shape.heads() * shape.queries) / static_cast<double>(shape.key_heads());
  const auto cost = [&](int splits) {
    return static_cast<double>(divide_up(tiles * splits, resident_blocks(kernel, device))) *
           (queries / splits + kCostOfSplit);
  };
  int best = 1;
  for (int splits = 2, most = static_cast<int>(most_query_splits(shape)); splits <= most;
       ++splits) {
    if (cost(splits) < cost(best)) best = splits;
  }
  return best;
}

std::int64_t fused_blocks(const generator::Kernel& kernel, std::int64_t splits,
                          const Device& device) {
  return kernel.family == generator::hopper::kFamily
             ? std::min(splits, resident_blocks(kernel, device))
             : splits;
}

}  // namespace attnjit::runtime
