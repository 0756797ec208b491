#include "runtime/launch/tiles/sparse_ranges.hpp"

#include <algorithm>
#include <limits>

#include "runtime/launch/arguments.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

using generator::Pass;

// A mask function's cells are whole blocks of the kernel, and at least this wide.
constexpr std::int64_t kNarrowestCell = 64;

// A cap on a tile's ranges keeps the workspace of a mask function linear in the lengths.
constexpr std::int64_t kMostFoundRanges = 255;

std::int64_t rows_of(const Shape& shape, bool key_rows) {
  return key_rows ? shape.keys : shape.queries;
}

int fewest_rows(const Shape& shape) {
  return generator::fewest_sparse_rows(shape.dtype, shape.head_size, shape.value_size);
}

// Both sizes are multiples of 16, and each kind of range starts at multiples of its own.
std::int64_t most_overlapped(std::int64_t range, std::int64_t other) {
  return (range + other - 17) / other + 1;
}

// Counts pass through floats, which cannot overflow and are exact near the limit.
template <class... Counts>
double product(Counts... counts) {
  return (static_cast<double>(counts) * ...);
}

std::int64_t within_limit(double count) {
  if (count > std::numeric_limits<int>::max()) {
    refuse(
        "expected a sparse mask that needs fewer than 2^31 entries, found {:.0f}; use larger "
        "blocks or shorter rows of indices",
        count);
  }
  return static_cast<std::int64_t>(count);
}

// Each tile has one that shows nothing, and at most one for each listed block that it overlaps.
double most_ranges(const Shape& shape, bool key_rows) {
  const MaskPlanes planes(shape);
  const BlockViews& blocks = shape.blocks;
  const int tile_rows = fewest_rows(shape);
  const double tiles = product(planes.heads, tile_slots(shape, key_rows, tile_rows));
  if (!blocks) {
    const std::int64_t cells = divide_up(rows_of(shape, !key_rows), kNarrowestCell);
    return product(tiles, std::min(cells, kMostFoundRanges) + 1);
  }
  const std::int64_t height = key_rows ? blocks.key_block : blocks.query_block;
  return tiles + std::min(product(tiles, key_rows ? blocks.query_blocks : blocks.key_blocks),
                          product(planes.batch, planes.heads, blocks.query_blocks, blocks.width(),
                                  most_overlapped(height, tile_rows)));
}

// A bit for each score, up to a cap for each row of each head. With lists, a tile gets a few times
// the most that one of their rows can need.
double most_mask_lines(const Shape& shape, bool key_rows) {
  constexpr double kMostBytesForRow = 64;
  constexpr double kMostBytes = 1 << 28;
  if (!shape.features.has(generator::Feature::mask_function)) return 0;
  const MaskPlanes planes(shape);
  double columns = product(generator::round_up(rows_of(shape, !key_rows), 128));
  if (shape.blocks)
    columns = std::min(columns, product(4, shape.blocks.partial.width(), shape.blocks.key_block));
  const double every_score = product(planes.batch, planes.heads, columns) / 8;
  const double for_row =
      std::min(every_score, product(shape.batch, shape.heads(), kMostBytesForRow));
  return std::min(product(for_row, generator::round_up(rows_of(shape, key_rows), 128)),
                  kMostBytes) /
         kernel::kMaskLineBytes;
}

}  // namespace

MaskPlanes::MaskPlanes(const Shape& shape) {
  const bool by_batch = shape.blocks.distinct(kBatch) > 1 || shape.functions.masks_by_batch();
  const bool by_head = shape.blocks.distinct(kHead) > 1 || shape.functions.masks_by_head();
  batch = by_batch || shape.is_ragged() ? shape.batch : 1;
  heads = by_head ? shape.heads() : 1;
}

std::int64_t tile_slots(const Shape& shape, bool key_rows, std::int64_t tile_rows) {
  const std::int64_t rows = rows_of(shape, key_rows);
  return shape.q_starts ? shape.most_tiles(rows, tile_rows)
                        : MaskPlanes(shape).batch * divide_up(rows, tile_rows);
}

std::int64_t most_sparse_tiles(const Shape& shape, bool is_backward) {
  const auto slots = [&](bool key_rows) { return tile_slots(shape, key_rows, fewest_rows(shape)); };
  return MaskPlanes(shape).heads * std::max(slots(false), slots(is_backward));
}

RangeWorkspace::RangeWorkspace(const Shape& shape, bool is_backward, Scratch& scratch) {
  if (!shape.is_sparse()) return;
  const auto add_words = [&](std::int64_t count, std::int64_t bytes_each) {
    return scratch.add(DType::i32, {1, 1, 1, count, bytes_each / 4});
  };
  most_ranges_ = within_limit(std::max(most_ranges(shape, false), most_ranges(shape, is_backward)));
  tiles_ =
      row_view(add_words(most_sparse_tiles(shape, is_backward), sizeof(kernel::TileRanges))).data;
  ranges_ = row_view(add_words(most_ranges_, sizeof(kernel::BlockRange))).data;
  mask_lines_ =
      within_limit(std::max(most_mask_lines(shape, false), most_mask_lines(shape, is_backward)));
  mask_bits_ = row_view(add_words(mask_lines_, kernel::kMaskLineBytes)).data;
  const BlockViews& blocks = shape.blocks;
  if (!blocks) return;
  const double chained = is_backward ? product(blocks.distinct(kBatch), blocks.distinct(kHead)) : 0;
  counters_ = add_words(1 + within_limit(product(chained, blocks.key_blocks, kernel::kChains)), 4);
  links_ =
      row_view(add_words(within_limit(product(chained, blocks.query_blocks, blocks.width())), 4))
          .data;
}

kernel::RangeTable RangeWorkspace::write(const generator::Kernel& kernel, const Shape& shape,
                                         const kernel::Call& call, const Device& device,
                                         Queue& queue) const {
  const MaskPlanes planes(shape);
  const bool key_rows = has_key_rows(kernel.variant.pass);
  const std::int64_t slots = tile_slots(shape, key_rows, kernel.schedule.block_m);
  const std::int64_t tiles = planes.heads * slots;
  const kernel::RangeTable table{reinterpret_cast<kernel::TileRanges*>(tiles_),
                                 reinterpret_cast<kernel::BlockRange*>(ranges_),
                                 reinterpret_cast<unsigned*>(mask_bits_),
                                 static_cast<unsigned>(slots),
                                 static_cast<unsigned>(shape.q_starts     ? 1
                                                       : planes.batch > 1 ? slots / planes.batch
                                                                          : 0),
                                 static_cast<unsigned>(planes.heads > 1 ? slots : 0)};
  const kernel::RangeJob job{
      call.sequences,
      call.band,
      table,
      key_rows ? 1 : 0,
      kernel.schedule.block_m,
      divisor_of(generator::round_up(kNarrowestCell, kernel.schedule.block_n)),
      static_cast<unsigned>(most_ranges_ / tiles),
      nullptr};
  if (shape.blocks) {
    write_from_lists(job, shape, tiles, device, queue);
  } else {
    const kernel::FindRunsArguments arguments{job, call.functions};
    queue.launch(Plan(device, kernel.variant, 0, {}).kernel(Pass::find_runs), tiles, &arguments);
  }
  return table;
}

void RangeWorkspace::write_from_lists(kernel::RangeJob job, const Shape& shape, std::int64_t tiles,
                                      const Device& device, Queue& queue) const {
  const BlockViews& blocks = shape.blocks;
  const bool key_rows = job.key_rows != 0;
  const std::int64_t most_in_tile =
      key_rows ? blocks.query_blocks
               : std::min(blocks.key_blocks,
                          most_overlapped(job.tile_rows, blocks.query_block) * blocks.width());
  if (job.room <= most_in_tile) job.room = 0;
  job.cell = divisor_of(key_rows ? blocks.query_block : blocks.key_block);
  job.claimed = reinterpret_cast<unsigned*>(row_view(counters_).data);
  if (key_rows || job.room == 0) queue.fill_with_zeros(counters_);

  const kernel::ListRunsArguments arguments{
      job,
      block_lists_of(blocks),
      {job.claimed + 1, reinterpret_cast<unsigned*>(links_),
       static_cast<int>(blocks.distinct(kBatch)), static_cast<int>(blocks.distinct(kHead))}};
  if (key_rows) {
    const kernel::LinkBlocksArguments linking{arguments.lists, arguments.chains};
    queue.launch_over_rows(
        device, Pass::link_blocks,
        product(2, linking.chains.batches, linking.chains.heads, blocks.query_blocks), &linking);
  }
  queue.launch(Plan(device).kernel(Pass::list_runs), tiles, &arguments);
}

}  // namespace attnjit::runtime
