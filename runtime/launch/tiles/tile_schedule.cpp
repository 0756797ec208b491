#include "runtime/launch/tiles/tile_schedule.hpp"

#include <algorithm>

#include "runtime/launch/arguments.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

using generator::Pass;

constexpr std::int64_t kPartitionsBytes = sizeof(kernel::GridPartitions);
constexpr std::int64_t kShortestTile = 16;  // of any schedule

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
  if (shape.band == generator::BandKind::none && !kernel.variant.is_summarised()) return grid;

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
  return grid;
}

// How many batch entries and heads have a list of tiles to themselves.
std::pair<std::int64_t, std::int64_t> distinct_lists(const Shape& shape, std::int64_t heads) {
  if (!shape.is_sparse()) return {1, 1};
  const MaskPlanes mask(shape);
  return {shape.is_ragged() ? 1 : mask.batch, mask.heads > 1 ? heads : 1};
}

kernel::TileList tile_list(const generator::Kernel& kernel, const Shape& shape, std::int64_t heads,
                           std::int64_t splits, std::int64_t blocks, char* lists) {
  const bool key_rows = has_key_rows(kernel.variant.pass);
  const int tile_rows = kernel.schedule.block_m;
  const auto [listed_batches, listed_heads] = distinct_lists(shape, heads);
  const std::int64_t capacity =
      shape.is_sparse() ? tile_slots(shape, key_rows, tile_rows) / listed_batches
                        : shape.most_tiles(key_rows ? shape.keys : shape.queries, tile_rows);
  const std::int64_t planes = heads * splits * (shape.is_ragged() ? 1 : shape.batch);
  // A section is as small as can still be divided evenly, so that its keys stay in L2.
  constexpr int kHalfRoundsInSection = 7;
  std::int64_t section = std::min(divide_up(kHalfRoundsInSection * blocks, 2 * capacity), planes);
  while (planes % section != 0) ++section;
  return {reinterpret_cast<kernel::ListedTile*>(lists + kPartitionsBytes),
          reinterpret_cast<kernel::GridPartitions*>(lists),
          static_cast<unsigned>(capacity),
          static_cast<unsigned>(planes),
          divisor_of(section),
          divisor_of(heads * splits),
          static_cast<unsigned>(listed_batches > 1 ? listed_heads * capacity : 0),
          static_cast<unsigned>(listed_heads > 1 ? capacity : 0)};
}

void list_tiles(const kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                const Shape& shape, std::int64_t blocks, const Device& device,
                const TileWorkspace& workspace, Queue& queue) {
  const std::int64_t heads = mainloop.list.heads.value / mainloop.splits.count.value;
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
      workspace.first_ticket(),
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

// A plain forward takes a launch to clear them, and so a microsecond or two.
bool is_worth_tickets(const Shape& shape) {
  constexpr double kFewestProducts = 1e11;
  return static_cast<double>(shape.batch * shape.heads()) * static_cast<double>(shape.queries) *
             static_cast<double>(shape.keys * (shape.head_size + shape.value_size)) >=
         kFewestProducts;
}

}  // namespace

TileWorkspace::TileWorkspace(const Shape& shape, bool is_backward, Scratch& scratch) {
  summary = {shape, is_backward, scratch};
  if (is_backward || !has_regular_tiles(shape) || (summary && shape.needs_summary) ||
      (!shape.is_frugal && (summary || is_worth_tickets(shape))))
    tickets = scratch.add(DType::i32, {1, 1, 1, 1, kernel::kTickets});
  if (has_regular_tiles(shape)) return;
  const std::int64_t rows = is_backward ? std::max(shape.queries, shape.keys) : shape.queries;
  const std::int64_t tiles = shape.is_sparse() ? most_sparse_tiles(shape, is_backward)
                                               : shape.most_tiles(rows, kShortestTile);
  const std::int64_t bytes = kPartitionsBytes + tiles * std::int64_t{sizeof(kernel::ListedTile)};
  lists_ = row_view(scratch.add(DType::boolean, {1, 1, 1, 1, bytes})).data;
  ranges = {shape, is_backward, scratch};
}

unsigned* TileWorkspace::first_ticket() const {
  return reinterpret_cast<unsigned*>(row_view(tickets).data);
}

std::int64_t work_items_of(const kernel::MainloopArguments& mainloop, const Shape& shape) {
  return has_regular_tiles(shape) ? mainloop.regular.work_items
                                  : std::int64_t{mainloop.list.capacity} * mainloop.list.planes;
}

std::int64_t resident_blocks(const generator::Kernel& kernel, const Device& device,
                             std::int64_t sm_margin) {
  return std::max<std::int64_t>((device.multiprocessors - sm_margin) / kernel.cluster_blocks, 1) *
         kernel.blocks_per_multiprocessor;
}

std::int64_t TileWorkspace::schedule(kernel::MainloopArguments& mainloop,
                                     const generator::Kernel& kernel, const Shape& shape,
                                     std::int64_t heads, std::int64_t blocks, const Device& device,
                                     Queue& queue) const {
  const std::int64_t splits = mainloop.splits.count.value;
  if (has_regular_tiles(shape)) {
    mainloop.regular = regular_tiles(shape, heads * splits, kernel, blocks);
    return std::min(blocks, work_items_of(mainloop, shape));
  }
  if (shape.is_sparse())
    mainloop.ranges = ranges.write(kernel, shape, mainloop.call, device, queue);
  mainloop.list = tile_list(kernel, shape, heads, splits, blocks, lists_);
  blocks = std::min(blocks, work_items_of(mainloop, shape));
  list_tiles(mainloop, kernel, shape, blocks, device, *this, queue);
  return blocks;
}

}  // namespace attnjit::runtime
