#include "runtime/launch/arguments.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "runtime/cuda/driver.hpp"

namespace attnjit::runtime {
namespace {

char* address_of(const void* data) { return static_cast<char*>(const_cast<void*>(data)); }

// A row's weights must add up to less than one, or large values could overflow. Beyond that, more
// lets the softmax keep a stale row_max for longer, and less keeps small values from underflowing.
int headroom_of(const Shape& shape) {
  const int least = shape.dtype == DType::f32 ? 12 : 20;
  // Its bits must not go by the length of other sequences, or of padding.
  if (shape.batch_invariant) return 20;
  return std::max(least,
                  static_cast<int>(std::bit_width(static_cast<std::uint64_t>(shape.keys))) + 1);
}

kernel::ScoreScale score_scale(const Shape& shape) {
  const float scale = shape.features.has_any(generator::kScoreArithmetic) ? 1 : shape.scale;
  const float magnitude = scale == 0 ? 1 : std::abs(scale);
  // Kept finite, since a row's maximum is multiplied by it as a zero.
  const auto to_log2 = static_cast<float>(
      std::min<double>(magnitude * std::numbers::log2e, std::numeric_limits<float>::max()));
  const int headroom = headroom_of(shape);
  const auto per_top_weight = static_cast<float>(std::int64_t{1} << headroom);
  return {.sign = scale == 0 ? 0 : std::copysign(1.F, scale),
          .magnitude = magnitude,
          .to_log2 = to_log2,
          .signed_to_log2 =
              scale == 0 ? std::numeric_limits<float>::denorm_min() : std::copysign(to_log2, scale),
          .headroom = static_cast<float>(headroom),
          .top_weight = 1 / per_top_weight,
          .per_top_weight = per_top_weight};
}

bool has_bias_pairs(const Shape& shape) {
  constexpr std::int64_t kPairBytes = 2 * sizeof(float);
  const View& bias = shape.bias;
  const auto [batch, group, head, row, column] = bias.strides;
  const auto address = static_cast<std::int64_t>(device_address(bias.data));
  return bias.dtype == DType::f32 && column == sizeof(float) && !shape.kv_starts &&
         (address | batch | group | head | row) % kPairBytes == 0;
}

}  // namespace

kernel::Element element_of(DType dtype) {
  using kernel::Element;
  return dtype == DType::f16 ? Element::f16 : dtype == DType::bf16 ? Element::bf16 : Element::f32;
}

kernel::RowView row_view(const View& view) {
  return {address_of(view.data), view.strides[kBatch], view.head_stride(), view.strides[kRow]};
}

kernel::MatrixView matrix_view(const View& view) {
  const std::int64_t excess =
      view.heads_are_even() ? 0 : view.strides[kGroup] - view.sizes[kHead] * view.strides[kHead];
  return {row_view(view), view.strides[kColumn], excess,
          divisor_of(excess != 0 ? view.sizes[kHead] : 1), view.has_word_pairs() ? 1 : 0};
}

kernel::StridedView strided_view(const View& view) {
  const auto [batch, group, head, row, column] = view.strides;
  return {address_of(view.data), batch, group, head, row, column};
}

kernel::OuterAxes kept_axes(const View& view) {
  return {static_cast<int>(view.sizes[kBatch]), static_cast<int>(view.sizes[kGroup]),
          static_cast<int>(view.sizes[kHead])};
}

kernel::OuterAxes summed_axes(const View& view, const Shape& shape) {
  const auto summed = [&](Axis axis, std::int64_t size) {
    return static_cast<int>(view.sizes[axis] == 1 ? size : 1);
  };
  return {summed(kBatch, shape.batch), summed(kGroup, shape.groups),
          summed(kHead, shape.group_heads)};
}

kernel::SequenceLayout sequence_layout(const Shape& shape) {
  return {static_cast<int>(shape.queries),
          static_cast<int>(shape.keys),
          static_cast<int>(shape.segments()),
          shape.page_table ? 1 : 0,
          static_cast<const int*>(shape.q_starts.data),
          static_cast<const int*>(shape.kv_starts.data),
          static_cast<const int*>(shape.kv_lengths.data)};
}

kernel::Heads heads_of(const Shape& shape, std::int64_t stored_key_heads) {
  return {divisor_of(shape.group_heads),
          divisor_of(shape.heads() / std::max<std::int64_t>(stored_key_heads, 1))};
}

kernel::DropoutOptions dropout_options(const Shape& shape) {
  // Scaling by the rate as it was rounded keeps dropout unbiased.
  const int kept = kDropoutDraws - shape.dropped_draws;
  const bool flips = kept < shape.dropped_draws;
  return {shape.seed,
          shape.offset,
          static_cast<const unsigned long long*>(shape.dropout_state.data),
          static_cast<unsigned>(kept) * 0x10001,
          kept > 0 ? float{kDropoutDraws} / static_cast<float>(kept) : 0,
          flips ? ~0U : 0,
          static_cast<unsigned>(flips ? kept : shape.dropped_draws) * 0x10001};
}

kernel::BlockLists block_lists_of(const BlockViews& blocks) {
  const auto list = [](const ListViews& views) {
    return kernel::BlockList{strided_view(views.counts), strided_view(views.indices),
                             static_cast<int>(views.width())};
  };
  return {list(blocks.partial),
          list(blocks.full),
          divisor_of(blocks.query_block),
          divisor_of(blocks.key_block),
          static_cast<int>(blocks.query_blocks),
          static_cast<int>(blocks.key_blocks)};
}

kernel::Call call_of(const Problem& problem) {
  const Shape& shape = problem.shape;
  const Attention& options = problem.call;
  const auto readable = [&](const View& view) {
    return view && view.bytes == 0
               ? kernel::StridedView{address_of(problem.readable_address()), 0, 0, 0, 0, 0}
               : strided_view(view);
  };
  return {.sequences = sequence_layout(shape),
          .heads = heads_of(shape, problem.stored_key_heads()),
          .band = {static_cast<int>(shape.window.left), static_cast<int>(shape.window.right),
                   shape.causal == Causal::top_left ? 0 : 1},
          .scale = score_scale(shape),
          .alibi_shift = static_cast<int>(shape.diagonal),
          .changes = {shape.scale, options.softcap.value_or(1),
                      shape.scale / options.softcap.value_or(1), shape.masked_score,
                      readable(shape.alibi_slopes), readable(shape.bias), readable(shape.mask),
                      readable(shape.key_mask), has_bias_pairs(shape) ? 1 : 0},
          .sinks = {strided_view(shape.sinks), element_of(shape.sinks.dtype)},
          .dropout = dropout_options(shape),
          .functions = shape.functions.inputs(),
          .pages = {row_view(shape.page_table), divisor_of(shape.page_size),
                    static_cast<int>(shape.pool_pages - 1)}};
}

}  // namespace attnjit::runtime
