#include "runtime/launch/tiles/splits.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/launch/arguments.hpp"
#include "runtime/launch/tiles/tile_schedule.hpp"

namespace attnjit::runtime {
namespace {

using generator::Pass;

constexpr std::int64_t kUsualTileRows = 128;
constexpr int kPartColumns = 8;  // an accumulator's width is a multiple of this

// One side of the scores, whose tiles stay resident while the other streams past.
struct Side {
  Side(const Shape& shape, bool key_rows)
      : heads(key_rows ? shape.key_heads() : shape.heads()),
        rows(key_rows ? shape.keys : shape.queries),
        columns(key_rows ? shape.mean_queries() : shape.mean_keys()),
        tile_heads(heads > 0 ? shape.heads() / heads : 0) {
    if (shape.band == generator::BandKind::window)
      columns = std::min(columns, kUsualTileRows + shape.window.left + shape.window.right);
  }

  [[nodiscard]] std::int64_t tiles(const Shape& shape, std::int64_t tile_rows) const {
    const std::int64_t of_head = divide_up(rows, tile_rows);
    return heads * (shape.q_starts ? std::max(of_head, shape.sequences) : shape.batch * of_head);
  }

  std::int64_t heads;
  std::int64_t rows;
  std::int64_t columns;     // that a tile meets at most, in each of its heads
  std::int64_t tile_heads;  // the query heads that meet a tile
};

// A kernel's time in microseconds, from figures of an H200. Only its ratios matter.
class SplitCosts {
 public:
  SplitCosts(const generator::Kernel& kernel, const Shape& shape, const Side& side,
             const Device& device)
      : tiles_(static_cast<double>(side.tiles(shape, kernel.schedule.block_m))),
        slots_(static_cast<double>(resident_blocks(kernel, device, 0))) {
    constexpr double kProductsInMicrosecond = 2.8e6;  // multiply-adds of one multiprocessor
    constexpr std::int64_t kNarrowest = 80;           // below which the exponentials take longer
    const Pass pass = kernel.variant.pass;
    const std::int64_t sums =
        (writes_dq_or_dk(pass) ? shape.head_size : 0) + (sums_values(pass) ? shape.value_size : 0);
    const int products =
        1 + int{needs_score_gradient(pass)} + int{writes_dq_or_dk(pass)} + int{sums_values(pass)};
    block_ = static_cast<double>(kernel.schedule.block_m * kernel.schedule.block_n * products *
                                 std::max(shape.head_size, kNarrowest)) *
             kernel.blocks_per_multiprocessor / kProductsInMicrosecond;
    part_floats_ = static_cast<double>(shape.batch * side.heads * side.rows * sums);
    // A causal tile meets from a few blocks to all, where the two lengths are alike.
    const bool is_triangle = (shape.band == generator::BandKind::causal || shape.mask) &&
                             2 * shape.mean_queries() > shape.mean_keys();
    mean_share_ = is_triangle ? 0.55 : 1;
    // Where dK and dV have a kernel each, three run side by side, and fill each other's gaps.
    longest_share_ = pass == Pass::dk || pass == Pass::dv ? 0.6 : 1;
  }

  // Where the longest split has so many blocks.
  [[nodiscard]] double of(std::int64_t splits, std::int64_t blocks) const {
    constexpr double kTile = 2;
    constexpr double kPart = 1;
    constexpr double kHelper = 2.5;
    constexpr double kFloatsInL2 = 4e6;
    const auto count = static_cast<double>(splits);
    const double fixed = kTile + (splits > 1 ? kPart : 0);
    const double longest = fixed + block_ * static_cast<double>(blocks);
    const double mean = fixed + (longest - fixed) * mean_share_;
    const double rounds = tiles_ * count / slots_;
    const double main =
        std::max(longest * longest_share_, mean * (mean_share_ < 1 ? rounds : std::ceil(rounds)));
    const double floats = part_floats_ * count;
    return main + (splits > 1 ? kHelper + floats / (floats <= kFloatsInL2 ? 6e5 : 3e5) : 0);
  }

 private:
  double tiles_;
  double slots_;
  double block_;
  double part_floats_;
  double mean_share_;
  double longest_share_;
};

}  // namespace

std::int64_t most_splits(const Shape& shape, bool key_rows) {
  constexpr std::int64_t kMostWorkItems = 400;
  constexpr std::int64_t kFewestColumns = 128;    // of a split
  constexpr std::int64_t kShortestToSplit = 512;  // below this, the helper costs more than it saves
  const Side side(shape, key_rows);
  // A sparse mask's ranges are for whole tiles, so only heads can be divided.
  const std::int64_t length = side.tile_heads * side.columns;
  if (length < kShortestToSplit || !shape.has_rows() || !shape.has_keys()) return 1;
  return std::clamp<std::int64_t>(
      std::min(kMostWorkItems / side.tiles(shape, kUsualTileRows),
               shape.is_sparse() ? side.tile_heads : length / kFewestColumns),
      1, kernel::kMostTileSplits);
}

kernel::Splits choose_splits(const generator::Kernel& kernel, const Shape& shape,
                             const Device& device) {
  const bool key_rows = has_key_rows(kernel.variant.pass);
  const Side side(shape, key_rows);
  const SplitCosts costs(kernel, shape, side, device);
  const std::int64_t blocks = divide_up(side.columns, kernel.schedule.block_n);
  std::pair<std::int64_t, std::int64_t> best{1, 1};
  double least = costs.of(1, side.tile_heads * blocks);
  const std::int64_t most = most_splits(shape, key_rows);
  // Heads are divided first, since that leaves each split's blocks equal.
  for (std::int64_t wanted = 2; wanted <= most; ++wanted) {
    const std::int64_t of_heads = std::min(wanted, side.tile_heads);
    const std::int64_t of_columns = wanted / of_heads;
    const double cost = costs.of(of_heads * of_columns, divide_up(side.tile_heads, of_heads) *
                                                            divide_up(blocks, of_columns));
    if (cost >= least) continue;
    least = cost;
    best = {of_heads, of_columns};
  }
  return {kernel::divisor_of(best.first * best.second), kernel::divisor_of(best.first),
          kernel::divisor_of(best.second)};
}

std::int64_t most_bias_splits(const Shape& shape, const View& gradient) {
  constexpr std::int64_t kMostFloats = 4 << 20;
  constexpr std::int64_t kMost = 256;
  constexpr std::int64_t kFewestVisits = 4;  // of a split
  if (shape.q_starts || gradient.bytes == 0) return 1;
  const auto [batches, groups, heads] = summed_axes(gradient, shape);
  const std::int64_t longest = std::max({batches, groups, heads});
  const std::int64_t floats = gradient.bytes / generator::bytes_of(gradient.dtype);
  return std::clamp<std::int64_t>(
      std::min(
          {longest, std::int64_t{batches} * groups * heads / kFewestVisits, kMostFloats / floats}),
      1, kMost);
}

void choose_bias_splits(kernel::BiasGradientArguments& arguments, const generator::Kernel& kernel,
                        const Shape& shape, const View& gradient, const Device& device) {
  const std::int64_t tiles = gradient.sizes[kBatch] * gradient.sizes[kGroup] *
                             gradient.sizes[kHead] *
                             divide_up(shape.queries, kernel.schedule.block_m) *
                             divide_up(shape.keys, kernel.schedule.block_n);
  const std::int64_t slots = resident_blocks(kernel, device, 0);
  const auto splits = static_cast<int>(
      std::clamp<std::int64_t>(slots / tiles, 1, most_bias_splits(shape, gradient)));
  const auto [batches, groups, heads] = arguments.summed;
  arguments.splits = kernel::divisor_of(splits);
  arguments.split_steps = batches >= std::max(groups, heads) ? kernel::OuterAxes{splits, 1, 1}
                          : groups >= heads                  ? kernel::OuterAxes{1, splits, 1}
                                                             : kernel::OuterAxes{1, 1, splits};
}

Parts::Parts(const Extents& whole, std::int64_t most_splits, Scratch& scratch) {
  if (most_splits == 1) return;
  floats_ =
      scratch.add(DType::f32, {whole[kBatch], most_splits, whole[kGroup] * whole[kHead],
                               whole[kRow], generator::round_up(whole[kColumn], kPartColumns)});
}

kernel::RowView Parts::view(std::int64_t splits) const {
  const std::int64_t row = floats_.sizes[kColumn] * std::int64_t{sizeof(float)};
  const std::int64_t head = row * floats_.sizes[kRow];
  return {row_view(floats_).data, head * floats_.sizes[kHead] * splits, head, row};
}

kernel::RowView SplitResults::add(const View& whole, const Parts& parts, std::int64_t splits) {
  if (!whole || splits == 1) return {};
  const std::int64_t heads = whole.sizes[kGroup] * whole.sizes[kHead];
  const std::int64_t row_threads = divide_up(whole.sizes[kColumn], 4);
  kernel::SplitResult& result = arguments_.results[count_++];
  result = {parts.view(splits),
            matrix_view(whole),
            kernel::divisor_of(row_threads),
            kernel::divisor_of(whole.sizes[kRow]),
            kernel::divisor_of(heads),
            static_cast<unsigned>(whole.sizes[kBatch] * heads * whole.sizes[kRow] * row_threads),
            static_cast<int>(whole.sizes[kColumn]),
            static_cast<int>(splits),
            element_of(whole.dtype)};
  return result.parts;
}

void SplitResults::finish(const Device& device, Queue& queue) {
  if (count_ == 0) return;
  std::int64_t threads = 0;
  for (const kernel::SplitResult& result : arguments_.results) threads += result.threads;
  queue.launch(Plan(device).kernel(Pass::add_splits), divide_up(threads, kernel::kHelperThreads),
               &arguments_);
}

void SplitResults::finish_forward(const Problem& problem, const kernel::RowView& part_statistics,
                                  const Device& device, Queue& queue) {
  const kernel::Call call = call_of(problem);
  arguments_.part_statistics = part_statistics;
  arguments_.lse = row_view(problem.lse);
  arguments_.statistics = row_view(problem.statistics);
  arguments_.sinks = call.sinks;
  arguments_.heads = call.heads;
  arguments_.scale = call.scale;
  finish(device, queue);
}

}  // namespace attnjit::runtime
