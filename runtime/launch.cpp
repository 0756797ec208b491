#include "runtime/launch.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "generator/hopper.hpp"

namespace attnjit::runtime {
namespace {

using generator::hopper::kBoxColumns;
using generator::hopper::kGroupRows;

struct Matrices {
  const View& view;
  std::int64_t rows;
  std::int64_t heads;
  std::int64_t columns;
};

void encode(kernel::TensorMap& map, const Shape& shape, const Matrices& tensor, int box_rows) {
  static_assert(sizeof map == sizeof(CUtensorMap));
  const auto count = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
  const std::array sizes{count(tensor.columns), count(tensor.rows), count(tensor.heads),
                         count(shape.batch)};
  const std::array strides{count(tensor.view.row_stride), count(tensor.view.head_stride),
                           count(tensor.view.batch_stride)};
  const std::array<cuuint32_t, 4> box{kBoxColumns, static_cast<cuuint32_t>(box_rows), 1, 1};
  constexpr std::array<cuuint32_t, 4> kEveryElement{1, 1, 1, 1};
  driver().check(
      driver().tensor_map_encode_tiled(
          reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(),
          const_cast<void*>(tensor.view.data), sizes.data(), strides.data(), box.data(),
          kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "describe a tensor to the copy engine");
}

void encode_inputs(kernel::ForwardArguments& arguments, const Problem& problem, int block_n) {
  const Shape& shape = problem.shape;
  const Matrices q{problem.q, shape.queries, shape.heads, shape.head_size};
  const Matrices k{problem.k, shape.keys, shape.key_heads, shape.head_size};
  const Matrices v{problem.v, shape.keys, shape.key_heads, shape.value_size};
  encode(arguments.q, shape, q, kGroupRows);
  // A tensor map cannot be empty. With no keys the mask hides whatever is loaded, so q stands in.
  encode(arguments.k, shape, shape.keys > 0 ? k : q, block_n);
  encode(arguments.v, shape, shape.keys > 0 ? v : q, block_n);
}

kernel::OutputView output_view(const View& view) {
  return {static_cast<char*>(const_cast<void*>(view.data)), view.batch_stride, view.head_stride,
          view.row_stride};
}

kernel::ScoreScale score_scale(float scale) {
  if (scale == 0) return {0, 1, std::numbers::log2e_v<float>};
  // Kept finite, since a row's maximum is multiplied by it as a zero.
  const auto to_log2 = static_cast<float>(
      std::min<double>(std::abs(scale) * std::numbers::log2e, std::numeric_limits<float>::max()));
  return {std::copysign(1.F, scale), std::abs(scale), to_log2};
}

kernel::TileGrid tile_grid(const Shape& shape, int block_m, int multiprocessors) {
  const std::int64_t tiles_per_head = (shape.queries + block_m - 1) / block_m;
  const auto tiles = static_cast<unsigned>(shape.batch * shape.heads * tiles_per_head);
  kernel::TileGrid grid{.tiles_per_head = divisor_of(tiles_per_head),
                        .heads = divisor_of(shape.heads),
                        .heads_per_key_head = divisor_of(shape.heads / shape.key_heads),
                        .tiles = tiles,
                        .paired_tiles = 0,
                        .first_row = 0};
  if (shape.causal == Causal::none) return grid;

  // A last round that can give each block a single tile ends sooner that way.
  const unsigned last_round = tiles % (2 * multiprocessors);
  grid.paired_tiles = last_round <= unsigned(multiprocessors) ? tiles - last_round : tiles;
  // Warpgroups with no rows go to the first tile, which sees the fewest keys.
  grid.first_row =
      static_cast<int>(shape.queries - tiles_per_head * block_m) / kGroupRows * kGroupRows;
  return grid;
}

}  // namespace

kernel::Divisor divisor_of(std::int64_t value) {
  const auto divisor = static_cast<std::uint64_t>(value);
  const auto shift = static_cast<unsigned>(std::bit_width(divisor - 1));
  const std::uint64_t multiplier = (((std::uint64_t{1} << shift) - divisor) << 32) / divisor + 1;
  return {static_cast<unsigned>(divisor), static_cast<unsigned>(multiplier), shift};
}

ForwardLaunch::ForwardLaunch(const Plan& plan, const Problem& problem)
    : arguments{}, loaded(plan.forward) {
  const Shape& shape = problem.shape;
  const generator::Schedule& schedule = loaded.kernel.schedule;
  encode_inputs(arguments, problem, schedule.block_n);
  arguments.out = output_view(problem.out);
  arguments.lse = output_view(problem.lse);
  arguments.sequences = {static_cast<int>(shape.queries), static_cast<int>(shape.keys)};
  arguments.band = {.right = 0, .bottom_right = shape.causal == Causal::bottom_right ? 1 : 0};
  arguments.grid = tile_grid(shape, schedule.block_m, plan.device.multiprocessors);
  arguments.scale = score_scale(shape.scale);

  const kernel::TileGrid& grid = arguments.grid;
  blocks = std::min<unsigned>(plan.device.multiprocessors, grid.tiles - grid.paired_tiles / 2);
}

void ForwardLaunch::enqueue(CUstream stream) {
  void* parameter = &arguments;
  driver().check(driver().launch_kernel(reinterpret_cast<CUfunction>(loaded.handle), blocks, 1, 1,
                                        loaded.kernel.threads, 1, 1, loaded.kernel.shared_bytes,
                                        stream, &parameter, nullptr),
                 "run the attention kernel");
}

}  // namespace attnjit::runtime
