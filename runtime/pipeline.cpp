#include "runtime/pipeline.hpp"

#include <algorithm>
#include <array>

#include "generator/hopper.hpp"
#include "generator/pair.hpp"
#include "runtime/arguments.hpp"
#include "runtime/driver.hpp"

namespace attnjit::runtime {
namespace {

using generator::hopper::kBoxColumns;
using generator::hopper::kGroupRows;

template <class... Numbers>
std::array<cuuint64_t, sizeof...(Numbers)> counts(Numbers... numbers) {
  return {static_cast<cuuint64_t>(numbers)...};
}

class TensorWriter {
 public:
  TensorWriter(bool encodes_maps, const void* stand_in)
      : encodes_maps_(encodes_maps), stand_in_(stand_in) {}

  // templates/hopper/source.cuh explains the map of a ragged batch.
  void write(kernel::MappedTensor& tensor, const View& view, int box_rows, bool ragged) const {
    static_assert(sizeof tensor.map == sizeof(CUtensorMap));
    tensor.view = matrix_view(view);
    if (!encodes_maps_) return;
    const kernel::RowView& rows = tensor.view;
    // A map cannot be empty. An empty view has no strides, and the mask hides whatever is loaded.
    const bool empty = view.bytes == 0;
    const auto size = [&](Axis axis) {
      return empty ? 1 : std::max<std::int64_t>(view.sizes[axis], 1);
    };
    const auto sizes =
        ragged ? counts(size(kColumn), box_rows, kernel::kOffsetSteps, kernel::kOffsetSteps)
               : counts(size(kColumn), size(kRow), size(kGroup) * size(kHead), size(kBatch));
    const auto strides =
        ragged ? counts(rows.row_stride, kernel::kFineOffsetBytes, kernel::kCoarseOffsetBytes)
               : counts(rows.row_stride, rows.head_stride, rows.batch_stride);

    const bool terms = view.dtype == DType::f32;
    const std::array<cuuint32_t, 4> box{terms ? 4U : kBoxColumns, static_cast<cuuint32_t>(box_rows),
                                        1, 1};
    constexpr std::array<cuuint32_t, 4> kEveryElement{1, 1, 1, 1};
    driver().check(
        driver().tensor_map_encode_tiled(
            reinterpret_cast<CUtensorMap*>(&tensor.map),
            terms ? CU_TENSOR_MAP_DATA_TYPE_UINT32 : CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(),
            const_cast<void*>(empty ? stand_in_ : view.data), sizes.data(), strides.data(),
            box.data(), kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            terms ? CU_TENSOR_MAP_SWIZZLE_NONE : CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe a tensor to the copy engine");
  }

 private:
  bool encodes_maps_;
  const void* stand_in_;
};

}  // namespace

void describe_inputs(kernel::Pipeline& pipeline, const generator::Kernel& kernel,
                     const Problem& problem, const Sources& sources) {
  const Shape& shape = problem.shape;
  const void* const stand_in = shape.has_rows() ? problem.q.data : problem.k.data;
  pipeline.call = call_of(shape, problem.stored_key_heads(), stand_in);
  pipeline.terms = row_view(sources.terms);

  const TensorWriter maps(kernel.uses_tensor_maps, stand_in);
  const bool ragged = shape.is_ragged();
  const bool key_rows = has_key_rows(kernel.variant.pass);
  const int block_n = kernel.schedule.block_n;
  maps.write(pipeline.resident_qk, key_rows ? problem.k : problem.q, kGroupRows, ragged);
  if (needs_score_gradient(kernel.variant.pass)) {
    maps.write(pipeline.resident_vo, key_rows ? problem.v : sources.grad_out, kGroupRows, ragged);
  }
  maps.write(pipeline.streamed_qk, key_rows ? problem.q : problem.k, block_n, ragged);
  maps.write(pipeline.streamed_vo, key_rows ? sources.grad_out : problem.v, block_n, ragged);
  if (key_rows && kernel.variant.pass != generator::Pass::dqkv)
    maps.write(pipeline.streamed_terms, sources.terms, block_n, ragged);
  if (kernel.family == generator::pair::kFamily) {
    pipeline.staged_bias.view = matrix_view(sources.bias_copy ? sources.bias_copy : shape.bias);
  } else if (kernel.variant.bias == generator::BiasKind::staged) {
    View expanded = shape.bias;
    expanded.strides[kHead] = expanded.head_stride();
    expanded.sizes = {shape.batch, 1, shape.heads(), shape.queries, shape.keys};
    maps.write(pipeline.staged_bias, expanded, key_rows ? block_n : kernel.schedule.block_m, false);
  }
}

void describe_output(kernel::MappedTensor& out, const generator::Kernel& kernel,
                     const Problem& problem) {
  TensorWriter(kernel.uses_tensor_maps, nullptr)
      .write(out, problem.out, kernel.schedule.block_n, false);
}

}  // namespace attnjit::runtime
