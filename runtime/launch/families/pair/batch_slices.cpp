#include "runtime/launch/families/pair/batch_slices.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "generator/families/pair/family.hpp"
#include "generator/select/families.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/plan/passes.hpp"

namespace attnjit::runtime::pair {
namespace {

using generator::Pass;

// The batch entries, or else the groups, that share a bias.
struct BatchSlices {
  explicit BatchSlices(const Shape& shape)
      : are_groups(shape.bias ? shape.bias.sizes[kGroup] < shape.groups
                              : shape.groups > shape.batch),
        count(are_groups ? shape.groups : shape.batch),
        outer(are_groups ? shape.batch : shape.groups),
        heads(shape.group_heads) {}

  bool are_groups;
  std::int64_t count;
  std::int64_t outer;  // sets of slices, each with a bias of its own
  std::int64_t heads;  // of one group
};

DType part_type_of(const Shape& shape) {
  const bool is_f32 = kernel::part_type(element_of(shape.bias.dtype)) == kernel::Element::f32;
  return is_f32 ? DType::f32 : shape.bias.dtype;
}

std::int64_t part_columns(const Shape& shape) {
  return generator::round_up(shape.keys, kernel::kPartColumnStep);
}

// Nothing runs beside the fused backward, so it takes shorter splits where those fill the GPU.
std::int64_t most_batch_splits(const Shape& shape, bool is_fused) {
  constexpr std::int64_t kMostBytes = std::int64_t{64} << 20;
  constexpr std::int64_t kFewestSlices = 4;  // that make up for writing and reading a part
  constexpr std::int64_t kMostSplits = 128;
  constexpr std::int64_t kEnoughItems = 132;  // the workspace cannot go by the device
  const BatchSlices slices(shape);
  const std::int64_t part_bytes = slices.outer * slices.heads * shape.queries *
                                  part_columns(shape) * generator::bytes_of(part_type_of(shape));
  const std::int64_t to_fill =
      is_fused ? std::min(slices.count, kEnoughItems / (slices.outer * slices.heads)) : 0;
  return std::clamp<std::int64_t>(
      std::min(std::max(slices.count / kFewestSlices, to_fill), kMostBytes / part_bytes), 1,
      kMostSplits);
}

// The size of batch split that lets the last block end soonest. A block takes `together` slices at
// a time.
std::int64_t slices_per_split(const Shape& shape, std::int64_t tiles, std::int64_t together,
                              std::int64_t resident, std::int64_t most_splits) {
  constexpr std::int64_t kCostOfPart = 2;  // in rounds
  const std::int64_t rounds = divide_up(BatchSlices(shape).count, together);
  const auto cost = [&](std::int64_t size) {
    return divide_up(tiles * divide_up(rounds, size), resident) * (size + kCostOfPart);
  };
  std::int64_t best = rounds;
  for (std::int64_t batch_splits = 2; batch_splits <= most_splits; ++batch_splits) {
    if (const std::int64_t size = divide_up(rounds, batch_splits); cost(size) < cost(best))
      best = size;
  }
  return best * together;
}

}  // namespace

View by_batch_slices(View view, const Shape& shape) {
  if (BatchSlices(shape).are_groups) return view;
  std::swap(view.sizes[kBatch], view.sizes[kGroup]);
  std::swap(view.strides[kBatch], view.strides[kGroup]);
  return view;
}

bool needs_workspace(const WorkspaceRequest& request) {
  return request.shape.bias && request.on_hopper.has(generator::Feature::pair_form) &&
         can_serve(generator::pair::kFamily, request.on_hopper);
}

BiasCopy::BiasCopy(const WorkspaceRequest& request, Scratch& scratch) {
  const View& bias = request.shape.bias;
  if (!bias || bias.layout() != Layout::unaligned) return;
  const std::int64_t keys = request.shape.keys;
  Extents padded = bias.sizes;
  padded[kColumn] = generator::round_up(keys, kVectorBytes / generator::bytes_of(bias.dtype));
  view = scratch.add(bias.dtype, padded).columns(0, keys);
}

PairWorkspace::PairWorkspace(const WorkspaceRequest& request, Scratch& scratch)
    : bias_copy(request, scratch) {
  using generator::round_up;
  const Shape& shape = request.shape;
  if (request.gradients == nullptr) return;
  constexpr int kWarpRows = 16;  // a warp stores all of its rows
  const bool may_fuse =
      can_serve(generator::pair::kFamily, request.on_hopper.for_pass(Pass::dqkvbias));
  if (may_fuse && shape.queries > kernel::kChunkKeys) {
    partial_dkv = scratch.add(
        DType::f32, {shape.batch, shape.groups, shape.group_heads, round_up(shape.keys, kWarpRows),
                     shape.head_size + shape.value_size});
  }
  if (gradient_kind_of(request.gradients->bias) != BiasGradient::per_score) return;
  const BatchSlices slices(shape);
  bias_parts = scratch.add(part_type_of(shape), {slices.outer, most_batch_splits(shape, may_fuse),
                                                 slices.heads, shape.queries, part_columns(shape)});
  if (shape.keys <= kernel::kChunkKeys || !request.gradients->q) return;
  partial_dq = scratch.add(DType::f32, {shape.batch, shape.groups, shape.group_heads,
                                        round_up(shape.queries, kWarpRows), shape.head_size});
}

std::int64_t schedule_batch_slices(kernel::MainloopArguments& mainloop,
                                   const generator::Kernel& kernel, const Shape& shape,
                                   const Device& device) {
  const generator::Schedule& schedule = kernel.schedule;
  const bool of_bias = generator::pair::sums_bias(kernel.variant.pass);
  const BatchSlices slices(shape);
  const std::int64_t row_tiles =
      divide_up(has_key_rows(kernel.variant.pass) ? shape.keys : shape.queries,
                std::int64_t{schedule.block_m} * kernel.cluster_blocks);
  const std::int64_t tiles = slices.outer * slices.heads * row_tiles;
  const int together = generator::pair::slices_of(kernel.variant.pass, schedule);
  const std::int64_t per_split =
      of_bias ? slices_per_split(shape, tiles, together,
                                 resident_blocks(kernel, device, shape.sm_margin),
                                 most_batch_splits(shape, is_fused(kernel.variant.pass)))
              : together;
  const std::int64_t batch_splits = divide_up(slices.count, per_split);
  // The short cut divides the masked score by the scale, and multiplies by it again.
  const bool is_moderate = shape.scale >= 0x1p-30F && shape.scale <= 0x1p30F;
  // A finite one must stay so beside a product.
  const float masked_product = std::isinf(shape.masked_score)
                                   ? shape.masked_score
                                   : std::max(shape.masked_score / shape.scale, -0x1p120F);
  mainloop.pair = {.heads = divisor_of(slices.heads),
                   .row_tiles = divisor_of(row_tiles),
                   .batch_splits = divisor_of(batch_splits),
                   .work_items = static_cast<unsigned>(tiles * batch_splits),
                   .slices = static_cast<int>(slices.count),
                   .slices_per_split = static_cast<int>(per_split),
                   .slices_are_groups = slices.are_groups ? 1 : 0,
                   .allows_short_cut = is_moderate ? 1 : 0,
                   .masked_product = is_moderate ? masked_product : 0,
                   .product_per_log2 = is_moderate ? std::numbers::ln2_v<float> / shape.scale : 0};
  return std::min(tiles * batch_splits, resident_blocks(kernel, device, shape.sm_margin));
}

}  // namespace attnjit::runtime::pair
