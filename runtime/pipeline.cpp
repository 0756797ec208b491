#include "runtime/pipeline.hpp"

#include <algorithm>
#include <array>

#include "generator/hopper.hpp"
#include "runtime/arguments.hpp"
#include "runtime/launch.hpp"

namespace attnjit::runtime {
namespace {

using generator::Pass;
using generator::hopper::kBoxColumns;
using generator::hopper::kGroupRows;

constexpr std::size_t kTileCountBytes = 16;

template <class... Numbers>
std::array<cuuint64_t, sizeof...(Numbers)> counts(Numbers... numbers) {
  return {static_cast<cuuint64_t>(numbers)...};
}

class MapWriter {
 public:
  explicit MapWriter(const void* stand_in) : stand_in_(stand_in) {}

  // templates/hopper/source.cuh explains the map of a ragged batch.
  void write(kernel::MappedTensor& tensor, const View& view, int box_rows, bool ragged) const {
    static_assert(sizeof tensor.map == sizeof(CUtensorMap));
    tensor.batch_stride = view.strides[kBatch];
    tensor.head_stride = view.head_stride();
    tensor.row_stride = view.strides[kRow];
    // A map cannot be empty. An empty view has no strides, and the mask hides whatever is loaded.
    const bool empty = view.bytes == 0;
    const auto size = [&](Axis axis) {
      return empty ? 1 : std::max<std::int64_t>(view.sizes[axis], 1);
    };
    const auto sizes =
        ragged ? counts(size(kColumn), box_rows, kernel::kOffsetSteps, kernel::kOffsetSteps)
               : counts(size(kColumn), size(kRow), size(kGroup) * size(kHead), size(kBatch));
    const auto strides =
        ragged ? counts(tensor.row_stride, kernel::kFineOffsetBytes, kernel::kCoarseOffsetBytes)
               : counts(tensor.row_stride, tensor.head_stride, tensor.batch_stride);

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
  const void* stand_in_;
};

kernel::RegularTiles regular_tiles(const Shape& shape, std::int64_t heads,
                                   const generator::Kernel& kernel, int multiprocessors) {
  const bool key_rows = has_key_rows(kernel.variant.pass);
  const std::int64_t rows = key_rows ? shape.keys : shape.queries;
  const std::int64_t tiles_per_head = divide_up(rows, kernel.schedule.block_m);
  const auto tiles = static_cast<unsigned>(shape.batch * heads * tiles_per_head);
  // Batch entries that share a bias run together, and so find it in L2.
  const bool batch_is_inner =
      shape.bias && shape.bias.strides[kBatch] == 0 && shape.bias.strides[kRow] != 0;
  kernel::RegularTiles grid{.tiles_per_head = divisor_of(tiles_per_head),
                            .inner = divisor_of(batch_is_inner ? shape.batch : heads),
                            .batch_is_inner = batch_is_inner ? 1 : 0,
                            .tiles = tiles,
                            .paired_tiles = 0,
                            .first_row = 0};
  if (shape.band == generator::MaskKind::none) return grid;

  // A last round that can give each block a single tile ends sooner that way.
  const unsigned last_round = tiles % (2 * multiprocessors);
  grid.paired_tiles = last_round <= unsigned(multiprocessors) ? tiles - last_round : tiles;
  // Warpgroups with no rows go to the tile that sees the least: of queries, the first.
  if (!key_rows) {
    grid.first_row =
        static_cast<int>(rows - tiles_per_head * kernel.schedule.block_m) / kGroupRows * kGroupRows;
  }
  return grid;
}

}  // namespace

void describe_inputs(kernel::Pipeline& pipeline, const generator::Kernel& kernel,
                     const Problem& problem, const GradientSources& gradient) {
  const Shape& shape = problem.shape;
  const void* const stand_in = shape.has_rows() ? problem.q.data : problem.k.data;
  pipeline.call = call_of(shape, problem.stored_key_heads(), stand_in);
  pipeline.terms = row_view(gradient.terms);

  const MapWriter maps(stand_in);
  const bool ragged = shape.is_ragged();
  const bool key_rows = has_key_rows(kernel.variant.pass);
  const int block_n = kernel.schedule.block_n;
  maps.write(pipeline.resident_qk, key_rows ? problem.k : problem.q, kGroupRows, ragged);
  if (needs_score_gradient(kernel.variant.pass)) {
    maps.write(pipeline.resident_vo, key_rows ? problem.v : gradient.grad_out, kGroupRows, ragged);
  }
  maps.write(pipeline.streamed_qk, key_rows ? problem.q : problem.k, block_n, ragged);
  maps.write(pipeline.streamed_vo, key_rows ? gradient.grad_out : problem.v, block_n, ragged);
  if (key_rows) maps.write(pipeline.streamed_terms, gradient.terms, block_n, ragged);
  if (kernel.variant.bias == generator::BiasKind::staged) {
    View expanded = shape.bias;
    expanded.strides[kHead] = expanded.head_stride();
    expanded.sizes = {shape.batch, 1, shape.heads(), shape.queries, shape.keys};
    maps.write(pipeline.staged_bias, expanded, key_rows ? block_n : kernel.schedule.block_m, false);
  }
}

std::size_t tile_list_bytes(const Shape& shape, std::int64_t rows) {
  return shape.is_ragged() ? kTileCountBytes + shape.most_tiles(rows) * sizeof(kernel::ListedTile)
                           : 0;
}

std::int64_t deal_tiles(kernel::Pipeline& pipeline, const generator::Kernel& kernel,
                        const Shape& shape, std::int64_t heads, const Device& device,
                        void* workspace, CUstream stream) {
  if (!shape.is_ragged()) {
    pipeline.regular = regular_tiles(shape, heads, kernel, device.multiprocessors);
    return std::min<std::int64_t>(device.multiprocessors,
                                  pipeline.regular.tiles - pipeline.regular.paired_tiles / 2);
  }

  // A section of heads is as small as can still be dealt evenly, so that its keys stay in L2.
  constexpr int kRoundsInSection = 4;
  const bool key_rows = has_key_rows(kernel.variant.pass);
  const std::int64_t capacity = shape.most_tiles(key_rows ? shape.keys : shape.queries);
  std::int64_t section_heads =
      std::min(divide_up(kRoundsInSection * device.multiprocessors, capacity), heads);
  while (heads % section_heads != 0) ++section_heads;
  pipeline.list = {
      reinterpret_cast<kernel::ListedTile*>(static_cast<char*>(workspace) + kTileCountBytes),
      static_cast<kernel::Divisor*>(workspace), static_cast<unsigned>(capacity),
      static_cast<unsigned>(heads), divisor_of(section_heads)};
  const kernel::ListTilesArguments arguments{pipeline.call.sequences, pipeline.call.band,
                                             pipeline.list, key_rows ? 1 : 0,
                                             kernel.schedule.block_m};
  launch(Plan(device).kernel(Pass::list_tiles), 1, &arguments, stream);
  return std::min<std::int64_t>(device.multiprocessors, capacity * heads);
}

}  // namespace attnjit::runtime
