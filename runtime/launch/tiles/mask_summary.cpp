#include "runtime/launch/tiles/mask_summary.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "generator/select/families.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/plan/variant_of.hpp"
#include "runtime/support/refuse.hpp"
#include "templates/abi/sizes.h"

namespace attnjit::runtime {
namespace {

constexpr std::int64_t kLineColumns = 2 * kernel::kWarpSize;

// A tile may read its widest block, and one more word, from beyond the last column.
constexpr std::int64_t kSpareLines = 10;

// The tensor that is summarised, with a size of one along each axis on which it repeats.
View summarised_mask(const Shape& shape) {
  View mask = shape.mask ? shape.mask : shape.key_mask ? shape.key_mask : shape.bias;
  for (std::size_t axis = 0; axis < mask.sizes.size(); ++axis) {
    if (mask.strides.at(axis) == 0) mask.sizes.at(axis) = 1;
  }
  return mask;
}

// With short keys, little can be skipped, and kernels may be done sooner if they simply add the
// mask.
bool is_worth_summary(const Shape& shape, const View& additive_mask) {
  if (std::max(shape.queries, shape.keys) > generator::kMostShortKeys) return true;
  const bool is_slow_to_read =
      additive_mask.dtype == DType::f32 || additive_mask.strides[kRow] % kVectorBytes != 0;
  return is_slow_to_read && shape.keys > generator::kMostSingleBlockKeys;
}

// Of the narrowest cells of whole strips, of which 32 cover so many columns.
int cell_shift(std::int64_t columns) {
  return std::max(static_cast<int>(std::bit_width(
                      static_cast<std::uint64_t>(std::max<std::int64_t>(columns - 1, 0)))) -
                      5,
                  4);
}

kernel::MaskLines add_lines(std::int64_t planes, std::int64_t rows, std::int64_t columns,
                            Scratch& scratch) {
  const std::int64_t strips = divide_up(rows, kernel::kStripRows);
  const std::int64_t words = divide_up(columns, kLineColumns);
  const double lines = static_cast<double>(planes) * static_cast<double>(strips * words);
  if (lines > std::numeric_limits<int>::max())
    refuse("expected a mask with fewer than 2^41 elements, found {:.0f}", lines * 1024);
  const View view =
      scratch.add(DType::i32, {1, 1, 1, planes * strips * words + kSpareLines, kernel::kWarpSize});
  return {reinterpret_cast<unsigned*>(row_view(view).data), static_cast<unsigned>(strips * words),
          static_cast<unsigned>(words), columns > 1 ? 1U : 0U, static_cast<unsigned>(strips - 1)};
}

std::int64_t piece_count(const View& matrix, bool is_aligned) {
  return is_aligned ? matrix.sizes[kColumn] * generator::bytes_of(matrix.dtype) / kVectorBytes
                    : matrix.sizes[kColumn];
}

kernel::ScannedMatrix scanned(const View& matrix, bool is_aligned) {
  const std::int64_t row_pieces = piece_count(matrix, is_aligned);
  return {matrix_view(matrix), kernel::divisor_of(row_pieces),
          kernel::divisor_of(matrix.sizes[kRow]),
          static_cast<unsigned>(matrix.sizes[kGroup] * matrix.sizes[kHead] * matrix.sizes[kRow] *
                                row_pieces)};
}

kernel::MaskSummary empty_table(const Shape& shape) {
  kernel::MaskSummary table{};
  table.query_cell_shift = cell_shift(shape.queries);
  table.key_cell_shift = cell_shift(shape.keys);
  return table;
}

kernel::MaskSummary add_table(const Shape& shape, bool serves_backward, Scratch& scratch) {
  kernel::MaskSummary table = empty_table(shape);
  const View mask = summarised_mask(shape);
  if (mask.dtype != DType::boolean && !is_worth_summary(shape, mask)) return table;
  if (!shape.has_rows() || !shape.has_keys()) {
    // A tile still meets one block, and reads bits for it.
    table.of_queries = table.of_keys = add_lines(1, 1, 1, scratch);
    return table;
  }
  const auto [batches, groups, heads, rows, columns] = mask.sizes;
  const std::int64_t planes = batches * groups * heads;
  const std::int64_t strips = divide_up(rows, kernel::kStripRows);
  const auto add = [&]<class Record>(Record*& records, std::int64_t count) {
    const View view = scratch.add(DType::i32, {1, 1, 1, count, sizeof(Record) / sizeof(int)});
    records = reinterpret_cast<Record*>(row_view(view).data);
  };
  table.of_queries = add_lines(planes, rows, columns, scratch);
  if (serves_backward) table.of_keys = add_lines(planes, columns, rows, scratch);
  add(table.strip_summaries, planes * strips);
  table.batch_step = static_cast<unsigned>(batches > 1 ? groups * heads : 0);
  table.group_step = static_cast<unsigned>(groups > 1 ? heads : 0);
  table.head_step = heads > 1 ? 1 : 0;
  table.strips = static_cast<int>(strips);
  // The cells go by the padded length, and a tile's first key by its rows of padding.
  table.skips_any = shape.batch_invariant ? 0 : 1;
  if (mask.dtype == DType::boolean) return table;

  constexpr std::int64_t kMostScanners = 256;
  constexpr std::int64_t kScannerElements = 1 << 15;
  const std::int64_t elements = shape.heads() * (shape.queries + shape.keys) * shape.head_size;
  table.scanners = static_cast<int>(std::clamp(elements / kScannerElements, std::int64_t{1},
                                               divide_up(kMostScanners, shape.batch)));
  table.gap_per_product = 2 * std::abs(shape.scale) * static_cast<float>(shape.head_size);
  add(table.magnitudes, shape.batch * table.scanners);
  return table;
}

}  // namespace

std::size_t SummaryWorkspace::kept_bytes(const Shape& shape) {
  using generator::Pass;
  if (!may_summarise(shape) || !shape.has_rows() || !shape.has_keys()) return 0;
  const generator::Variant variant = variant_of(shape, generator::kHopper);
  if (!variant.for_pass(Pass::forward).is_summarised()) return 0;
  // Before a fused backward, the helper runs beside common_keys for free. In the forward, the
  // transposed bits would delay the main kernel.
  if (generator::fuses_backward(variant, {})) return 0;
  Scratch counter;
  add_table(shape, true, counter);
  return counter.bytes();
}

SummaryWorkspace::SummaryWorkspace(const Shape& shape, bool is_backward, Scratch& scratch) {
  if (!may_summarise(shape)) return;
  const View& room = shape.mask_summary;
  const std::size_t bytes = room ? kept_bytes(shape) : 0;
  is_kept_ = bytes > 0;
  if (is_kept_) {
    if (static_cast<std::size_t>(room.bytes) < bytes) {
      refuse("mask_summary: expected {} bytes, as mask_summary_bytes gives, found {}", bytes,
             room.bytes);
    }
    Scratch kept(const_cast<void*>(room.data));
    table_ = add_table(shape, true, kept);
  } else if (shape.is_frugal && !shape.needs_summary) {
    table_ = empty_table(shape);
  } else {
    table_ = add_table(shape, is_backward, scratch);
  }
}

void SummaryWorkspace::write(const Problem& problem, unsigned* tickets, const Plan& plan,
                             Queue& queue) const {
  constexpr std::int64_t kWarps = kernel::kSummaryThreads / kernel::kWarpSize;
  constexpr std::int64_t kWarpsPerMultiprocessor = 64;
  const Shape& shape = problem.shape;
  const View mask = summarised_mask(shape);
  const kernel::OuterAxes planes = kept_axes(mask);
  const std::int64_t strips =
      std::int64_t{planes.batches} * planes.groups * planes.heads * table_.strips;
  std::int64_t strip_warps = 1;
  while (strip_warps < kWarps && strip_warps * kLineColumns < mask.sizes[kColumn] &&
         strip_warps * strips < kWarpsPerMultiprocessor * plan.device.multiprocessors)
    strip_warps *= 2;
  const std::int64_t strip_blocks = divide_up(strips * strip_warps, kWarps);

  const kernel::Call call = call_of(problem);
  const bool is_aligned = kernel_layout(shape, problem.layout()) != Layout::unaligned;
  const kernel::SummariseMaskArguments arguments{
      .summary = table_,
      .mask = strided_view(mask),
      .groups = kernel::divisor_of(planes.groups),
      .heads = kernel::divisor_of(planes.heads),
      .strips = kernel::divisor_of(table_.strips),
      .all_strips = static_cast<unsigned>(strips),
      .rows = static_cast<int>(mask.sizes[kRow]),
      .columns = static_cast<int>(mask.sizes[kColumn]),
      .strip_warps = kernel::divisor_of(strip_warps),
      .strip_blocks = static_cast<unsigned>(strip_blocks),
      .tickets = tickets,
      .sequences = call.sequences,
      .band = call.band,
      .q = scanned(problem.q, is_aligned),
      .k = scanned(problem.k, is_aligned),
      .type = element_of(shape.dtype),
      .is_aligned = is_aligned ? 1 : 0};
  queue.launch(plan.kernel(generator::Pass::summarise_mask),
               strip_blocks + shape.batch * table_.scanners, &arguments);
}

}  // namespace attnjit::runtime
