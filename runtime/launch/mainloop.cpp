#include "runtime/launch/mainloop.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "generator/families/hopper/family.hpp"
#include "generator/families/pair/family.hpp"
#include "runtime/cuda/driver.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/families/pair.hpp"

namespace attnjit::runtime {
namespace {

using generator::hopper::kBoxColumns;
using generator::hopper::kGroupRows;

template <class... Numbers>
std::array<cuuint64_t, sizeof...(Numbers)> counts(Numbers... numbers) {
  return {static_cast<cuuint64_t>(numbers)...};
}

template <std::size_t kRank>
void encode(kernel::TensorMap& map, const void* data, const std::array<cuuint64_t, kRank>& sizes,
            const std::array<cuuint64_t, kRank - 1>& strides,
            const std::array<cuuint32_t, kRank>& box, int swizzle_bytes) {
  static_assert(sizeof map == sizeof(CUtensorMap));
  constexpr std::array<cuuint32_t, 5> kEveryElement{1, 1, 1, 1, 1};
  const CUtensorMapSwizzle swizzle = swizzle_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : swizzle_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                     : swizzle_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                           : CU_TENSOR_MAP_SWIZZLE_NONE;
  driver().check(driver().tensor_map_encode_tiled(
                     reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT16, kRank,
                     const_cast<void*>(data), sizes.data(), strides.data(), box.data(),
                     kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                     CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                 "describe a tensor to the copy engine");
}

// Maps count these, whatever a tensor's type.
std::int64_t halves_in_row(const View& view) {
  return view.sizes[kColumn] * generator::bytes_of(view.dtype) / 2;
}

class TensorWriter {
 public:
  TensorWriter(bool encodes_maps, const void* stand_in)
      : encodes_maps_(encodes_maps), stand_in_(stand_in) {}

  // templates/sm90/source.cuh explains the map of a ragged batch.
  void write(kernel::MappedTensor& tensor, const View& view, int box_rows, bool ragged) const {
    tensor.view = matrix_view(view);
    if (!encodes_maps_) return;
    const kernel::RowView& rows = tensor.view;
    // A map cannot be empty. An empty view has no strides, and the mask hides whatever is loaded.
    const bool empty = view.bytes == 0;
    const auto size = [&](Axis axis) {
      return empty ? 1 : std::max<std::int64_t>(view.sizes[axis], 1);
    };
    const std::int64_t halves = empty ? 1 : halves_in_row(view);
    const auto sizes = ragged
                           ? counts(halves, box_rows, kernel::kOffsetSteps, kernel::kOffsetSteps)
                           : counts(halves, size(kRow), size(kGroup) * size(kHead), size(kBatch));
    const auto strides =
        ragged ? counts(rows.row_stride, kernel::kFineOffsetBytes, kernel::kCoarseOffsetBytes)
               : counts(rows.row_stride, rows.head_stride, rows.batch_stride);

    const bool terms = view.dtype == DType::f32;
    const cuuint32_t width = terms ? sizeof(kernel::RowTerms) / 2 : kBoxColumns;
    encode<4>(tensor.map, empty ? stand_in_ : view.data, sizes, strides,
              {width, static_cast<cuuint32_t>(box_rows), 1, 1}, terms ? 0 : 2 * kBoxColumns);
  }

 private:
  bool encodes_maps_;
  const void* stand_in_;
};

// The most that divide every place at which a block of keys can start or cross into another page.
int page_box_rows(const Shape& shape, int block_n) {
  constexpr int kSkippedKeys = 16;  // a window or a sparse mask skips multiples of this
  const bool skips = shape.band == generator::MaskKind::window || shape.is_sparse();
  return static_cast<int>(std::gcd(shape.page_size, shape.kv_starts ? 1
                                                    : skips         ? kSkippedKeys
                                                                    : block_n));
}

// templates/pair/tiles.cuh gives the axes.
void describe_pair_inputs(kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                          const Problem& problem, const Sources& sources) {
  const Shape& shape = problem.shape;
  const generator::Schedule& s = kernel.schedule;
  const auto write = [&](kernel::MappedTensor& tensor, const View& given, std::array<int, 3> box,
                         int swizzle_bytes) {
    const View view = by_batch_slices(given, shape);
    const auto [outer, slices, heads, rows, columns] = view.sizes;
    const auto [outer_stride, slice_stride, head_stride, row_stride, column_stride] = view.strides;
    encode<5>(tensor.map, view.data,
              counts(halves_in_row(view), rows, slices, shape.group_heads, outer),
              counts(row_stride, slice_stride, head_stride, outer_stride),
              {static_cast<cuuint32_t>(box[0]), static_cast<cuuint32_t>(box[1]),
               static_cast<cuuint32_t>(box[2]), 1, 1},
              swizzle_bytes);
  };
  const auto write_rows = [&](kernel::MappedTensor& tensor, const View& view, int rows) {
    const int row_bytes = kernel::narrow_row_bytes(view.sizes[kColumn]);
    write(tensor, view, {row_bytes / 2, rows, s.entries}, row_bytes);
  };
  const bool key_rows = has_key_rows(kernel.variant.pass);
  write_rows(mainloop.resident_qk, key_rows ? problem.k : problem.q, s.block_m);
  write_rows(mainloop.streamed_qk, key_rows ? problem.q : problem.k, s.block_n);
  write_rows(mainloop.streamed_vo, key_rows ? sources.grad_out : problem.v, s.block_n);
  if (needs_score_gradient(kernel.variant.pass))
    write_rows(mainloop.resident_vo, key_rows ? problem.v : sources.grad_out, s.block_m);
  if (!shape.bias) return;
  const int keys = key_rows                                         ? s.block_m
                   : kernel.variant.pass == generator::Pass::dqbias ? kernel::kChunkKeys
                                                                    : s.block_n;
  const int row_bytes = kernel::narrow_row_bytes(keys * generator::bytes_of(shape.bias.dtype) / 2);
  write(mainloop.staged_bias, sources.bias_copy ? sources.bias_copy : shape.bias,
        {row_bytes / 2, key_rows ? s.block_n : s.block_m, 1}, row_bytes);
}

}  // namespace

void describe_inputs(kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                     const Problem& problem, const Sources& sources) {
  const Shape& shape = problem.shape;
  const void* const stand_in = shape.has_rows() ? problem.q.data : problem.k.data;
  mainloop.call = call_of(shape, problem.stored_key_heads(), stand_in);
  mainloop.terms = row_view(sources.terms);
  if (kernel.family == generator::pair::kFamily)
    return describe_pair_inputs(mainloop, kernel, problem, sources);

  const TensorWriter maps(kernel.uses_tensor_maps, stand_in);
  const bool ragged = shape.is_ragged();
  const bool key_rows = has_key_rows(kernel.variant.pass);
  const int block_n = kernel.schedule.block_n;
  maps.write(mainloop.resident_qk, key_rows ? problem.k : problem.q, kGroupRows, ragged);
  if (needs_score_gradient(kernel.variant.pass)) {
    maps.write(mainloop.resident_vo, key_rows ? problem.v : sources.grad_out, kGroupRows, ragged);
  }
  const int box_rows = mainloop.page_box_rows =
      shape.page_table ? page_box_rows(shape, block_n) : block_n;
  maps.write(mainloop.streamed_qk, key_rows ? problem.q : problem.k, box_rows, ragged);
  maps.write(mainloop.streamed_vo, key_rows ? sources.grad_out : problem.v, box_rows, ragged);
  if (key_rows && kernel.variant.pass != generator::Pass::dqkv)
    maps.write(mainloop.streamed_terms, sources.terms, block_n, ragged);
  if (kernel.variant.bias == generator::BiasKind::staged) {
    View expanded = shape.bias;
    expanded.strides[kHead] = expanded.head_stride();
    expanded.sizes = {shape.batch, 1, shape.heads(), shape.queries, shape.keys};
    maps.write(mainloop.staged_bias, expanded, key_rows ? block_n : kernel.schedule.block_m, false);
  }
}

void describe_output(kernel::MappedTensor& out, const generator::Kernel& kernel,
                     const Problem& problem) {
  TensorWriter(kernel.uses_tensor_maps, nullptr)
      .write(out, problem.out, kernel.schedule.block_n, false);
}

}  // namespace attnjit::runtime
