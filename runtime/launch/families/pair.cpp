#include "runtime/launch/families/pair.hpp"

#include <algorithm>
#include <numbers>

#include "generator/families/pair/family.hpp"
#include "generator/families/portable/resources.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/grid.hpp"
#include "runtime/launch/queue.hpp"

namespace attnjit::runtime {
namespace {

using generator::Pass;

struct Entries {
  explicit Entries(const Shape& shape)
      : are_groups(shape.bias ? shape.bias.sizes[kGroup] < shape.groups
                              : shape.groups > shape.batch),
        count(are_groups ? shape.groups : shape.batch),
        outer(are_groups ? shape.batch : shape.groups),
        heads(shape.group_heads) {}

  bool are_groups;
  std::int64_t count;
  std::int64_t outer;  // sets of entries, each with a bias of its own
  std::int64_t heads;  // of one group
};

DType part_type_of(const Shape& shape) {
  const bool is_f32 = kernel::part_type(element_of(shape.bias.dtype)) == kernel::Element::f32;
  return is_f32 ? DType::f32 : shape.bias.dtype;
}

std::int64_t part_columns(const Shape& shape) {
  return generator::round_up(shape.keys, kernel::kPartColumnStep);
}

std::int64_t most_slices(const Shape& shape) {
  constexpr std::int64_t kMostBytes = std::int64_t{64} << 20;
  constexpr std::int64_t kFewestEntries = 4;  // that make up for writing and reading a part
  constexpr std::int64_t kMostSlices = 128;
  const Entries entries(shape);
  const std::int64_t part_bytes = entries.outer * entries.heads * shape.queries *
                                  part_columns(shape) * generator::bytes_of(part_type_of(shape));
  return std::clamp<std::int64_t>(std::min(entries.count / kFewestEntries, kMostBytes / part_bytes),
                                  1, kMostSlices);
}

// The slice that lets the last block end soonest.
std::int64_t entries_in_slice(const Shape& shape, std::int64_t tiles, std::int64_t resident) {
  constexpr std::int64_t kCostOfPart = 2;  // in entries
  const std::int64_t count = Entries(shape).count;
  const auto cost = [&](std::int64_t size) {
    return divide_up(tiles * divide_up(count, size), resident) * (size + kCostOfPart);
  };
  std::int64_t best = count;
  for (std::int64_t slices = 2, most = most_slices(shape); slices <= most; ++slices) {
    if (const std::int64_t size = divide_up(count, slices); cost(size) < cost(best)) best = size;
  }
  return best;
}

}  // namespace

void add_groups(const View& source, std::int64_t groups, const View& result, const Device& device,
                Queue& queue) {
  const kernel::AddGroupsArguments arguments{.source = strided_view(source),
                                             .result = strided_view(result),
                                             .source_type = element_of(source.dtype),
                                             .result_type = element_of(result.dtype),
                                             .outer = kept_axes(result),
                                             .groups = static_cast<int>(groups),
                                             .rows = static_cast<int>(result.sizes[kRow]),
                                             .columns = static_cast<int>(result.sizes[kColumn])};
  const auto [batch, kept_groups, heads, rows, columns] = result.sizes;
  queue.launch_over_rows(device, Pass::add_groups,
                         static_cast<double>(batch * kept_groups * heads * rows *
                                             divide_up(columns, kernel::kSegmentColumns)),
                         &arguments);
}

View by_entries(View view, const Shape& shape) {
  if (Entries(shape).are_groups) return view;
  std::swap(view.sizes[kBatch], view.sizes[kGroup]);
  std::swap(view.strides[kBatch], view.strides[kGroup]);
  return view;
}

bool suits_pair_family(const Shape& shape) {
  if (!shape.has_pair_form()) return false;
  generator::Reasons reasons;
  generator::pair::judge_variant(shape.variant(generator::kHopper), reasons);
  return !reasons.any();
}

View add_bias_copy(const Shape& shape, Scratch& scratch) {
  const View& bias = shape.bias;
  if (!bias || bias.layout() != Layout::unaligned || !suits_pair_family(shape)) return {};
  Extents padded = bias.sizes;
  padded[kColumn] = generator::round_up(shape.keys, kVectorBytes / generator::bytes_of(bias.dtype));
  return scratch.add(bias.dtype, padded).columns(0, shape.keys);
}

void copy_bias(const Shape& shape, const View& copy, const Device& device, Queue& queue) {
  add_groups(shape.bias, 1, copy, device, queue);
}

View add_bias_parts(const Shape& shape, Scratch& scratch) {
  if (!shape.bias || !suits_pair_family(shape)) return {};
  const Entries entries(shape);
  return scratch.add(part_type_of(shape), {entries.outer, most_slices(shape), entries.heads,
                                           shape.queries, part_columns(shape)});
}

View add_partial_dq(const Shape& shape, Scratch& scratch) {
  using generator::portable::kStripRows;
  if (shape.keys <= kernel::kChunkKeys || !suits_pair_family(shape)) return {};
  return scratch.add(DType::f32, {shape.batch, shape.groups, shape.group_heads,
                                  generator::round_up(shape.queries, kStripRows), shape.head_size});
}

std::int64_t deal_entries(kernel::Pipeline& pipeline, const generator::Kernel& kernel,
                          const Shape& shape, const Device& device) {
  const generator::Schedule& schedule = kernel.schedule;
  const bool of_bias = kernel.variant.pass == Pass::dqbias;
  const Entries entries(shape);
  const std::int64_t row_tiles =
      divide_up(has_key_rows(kernel.variant.pass) ? shape.keys : shape.queries, schedule.block_m);
  const std::int64_t tiles = entries.outer * entries.heads * row_tiles;
  const std::int64_t in_slice =
      of_bias ? entries_in_slice(shape, tiles, resident_blocks(kernel, device)) : schedule.entries;
  const std::int64_t slices = divide_up(entries.count, in_slice);
  // The short cut divides the masked score by the scale, and multiplies by it again.
  const bool is_moderate = shape.scale >= 0x1p-30F && shape.scale <= 0x1p30F;
  pipeline.pair = {.heads = divisor_of(entries.heads),
                   .row_tiles = divisor_of(row_tiles),
                   .slices = divisor_of(slices),
                   .shares = static_cast<unsigned>(tiles * slices),
                   .entries = static_cast<int>(entries.count),
                   .slice_entries = static_cast<int>(in_slice),
                   .entries_are_groups = entries.are_groups ? 1 : 0,
                   .allows_short_cut = is_moderate ? 1 : 0,
                   .masked_product = is_moderate ? shape.masked_score / shape.scale : 0,
                   .product_per_log2 = is_moderate ? std::numbers::ln2_v<float> / shape.scale : 0};
  return std::min(tiles * slices, resident_blocks(kernel, device));
}

}  // namespace attnjit::runtime
