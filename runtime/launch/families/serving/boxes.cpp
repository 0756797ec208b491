#include "runtime/launch/families/serving/boxes.hpp"

#include <numeric>

#include "generator/families/serving/resources.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/tensor_maps.hpp"

namespace attnjit::runtime::serving {
namespace {

using kernel::sm90::kBoxColumns;

// A power of two that divides the block and the page, or zero.
int box_rows_of(const generator::Kernel& kernel, const Shape& shape) {
  constexpr int kFewestRows = 8;  // below which gathering is faster
  const int block = kernel.schedule.block_n;
  const std::int64_t page = shape.page_table ? shape.page_size : 0;
  if (!kernel.variant.has_quantised_keys()) {
    const auto rows = static_cast<int>(std::gcd(page, block & -block));
    return rows < kFewestRows ? 0 : rows;
  }
  // Each warp copies its raw rows in one box, of whole panels.
  const int rows = block / generator::serving::producer_warps(kernel.variant, kernel.schedule);
  const bool fits = page % rows == 0 && (rows & (rows - 1)) == 0 &&
                    shape.head_size % kBoxColumns == 0 && shape.value_size % kBoxColumns == 0;
  return fits ? rows : 0;
}

void map(kernel::TensorMap& boxes, const View& view, int rows) {
  const kernel::RowView from = row_view(view);
  const std::int64_t heads = view.sizes[kGroup] * view.sizes[kHead];
  if (generator::is_half(view.dtype)) {
    return encode_map(boxes, view.data,
                      map_counts(halves_in_row(view), view.sizes[kRow], heads, view.sizes[kBatch]),
                      map_counts(from.row_stride, from.head_stride, from.batch_stride),
                      map_box(kBoxColumns, rows, 1, 1), kernel::kSwizzleBytes);
  }
  constexpr int kPanelHalves = kBoxColumns / 2;
  const std::int64_t panels = view.sizes[kColumn] / kBoxColumns;
  encode_map(boxes, view.data,
             map_counts(kPanelHalves, view.sizes[kRow], panels, heads, view.sizes[kBatch]),
             map_counts(from.row_stride, kBoxColumns, from.head_stride, from.batch_stride),
             map_box(kPanelHalves, rows, panels, 1, 1), 0);
}

}  // namespace

void map_boxes(kernel::ServingArguments& arguments, const generator::Kernel& kernel,
               const Problem& problem) {
  const Shape& shape = problem.shape;
  if (shape.key_indices || kernel.variant.layout() != Layout::even_heads) return;
  // A map has no room for the sizes that a view drops from an axis that it broadcasts along.
  const std::int64_t entries = shape.page_table ? shape.pool_pages : shape.batch;
  const std::int64_t rows = shape.page_table ? shape.page_size : shape.keys;
  for (const View* const view : {&problem.k, &problem.v}) {
    if (view->bytes == 0 || view->sizes[kBatch] != entries || view->sizes[kRow] != rows ||
        view->sizes[kGroup] * view->sizes[kHead] != problem.stored_key_heads())
      return;
  }
  arguments.box_rows = box_rows_of(kernel, shape);
  if (arguments.box_rows == 0) return;
  map(arguments.key_boxes, problem.k, arguments.box_rows);
  map(arguments.value_boxes, problem.v, arguments.box_rows);
}

}  // namespace attnjit::runtime::serving
