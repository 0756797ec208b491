// append_kv: every check, then its one kernel.

#include <algorithm>
#include <bit>

#include "runtime/call/memory_check.hpp"
#include "runtime/call/views/append_views.hpp"
#include "runtime/deploy/recording.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/queue.hpp"
#include "templates/abi/append_arguments.h"
#include "templates/abi/sizes.h"

namespace attnjit {
namespace {

using namespace runtime;
using kernel::kAppendDepth;
using kernel::kAppendWidth;

bool has_whole_pieces(const View& view) {
  return view.layout() != Layout::unaligned && view.sizes[kColumn] % kAppendWidth == 0;
}

// `tables` has the rotary ones, unless the part is not rotated.
kernel::AppendPart append_part(const View& from, const View& to, const View& scales,
                               const AppendViews* tables) {
  if (!from) return {};
  const auto [batch, groups, heads, tokens, columns] = from.sizes;
  const bool rotates = tables != nullptr && tables->rotary_cos;
  const bool is_aligned =
      has_whole_pieces(from) && has_whole_pieces(to) &&
      (!rotates || (has_whole_pieces(tables->rotary_cos) && has_whole_pieces(tables->rotary_sin)));
  const auto pieces = static_cast<int>(is_aligned ? columns / kAppendWidth : columns);
  const auto lanes = static_cast<int>(
      std::bit_ceil<unsigned>(std::clamp(pieces, kAppendDepth, kernel::kWarpSize)));
  const int warp_rows = kernel::kWarpSize / lanes * kAppendDepth;
  const std::int64_t rows = batch * tokens * groups * heads;
  return {.from = strided_view(from),
          .to = strided_view(to),
          .scales = strided_view(scales),
          .tokens = divisor_of(tokens),
          .heads = divisor_of(groups * heads),
          .group_heads = divisor_of(heads),
          .rows = static_cast<unsigned>(rows),
          .warps = static_cast<unsigned>(divide_up(rows, warp_rows)),
          .columns = static_cast<int>(columns),
          .lanes = lanes,
          .is_aligned = is_aligned ? 1 : 0,
          .rotated_columns = rotates ? static_cast<int>(2 * tables->rotary_cos.sizes[kColumn]) : 0,
          .prefetched_bytes =
              is_aligned ? static_cast<int>(columns) * generator::bytes_of(from.dtype) : 0};
}

kernel::TokenIndices token_indices_of(const View& view) {
  return {row_view(view), view.dtype == DType::i64 ? 1 : 0};
}

kernel::AppendArguments append_arguments(const AppendViews& views, bool is_interleaved) {
  const View& cos = views.rotary_cos;
  return {.k = append_part(views.k, views.k_cache, views.k_scale, &views),
          .v = append_part(views.v, views.v_cache, views.v_scale, nullptr),
          .q = append_part(views.q, views.q_out, {}, &views),
          .slots = token_indices_of(views.slots),
          .positions = token_indices_of(views.positions),
          .query_starts = static_cast<const int*>(views.q_starts.data),
          .key_lengths = static_cast<const int*>(views.kv_lengths.data),
          .pages = {row_view(views.page_table), divisor_of(views.k_cache.sizes[kRow]),
                    static_cast<int>(views.k_cache.sizes[kBatch] - 1)},
          .tokens = static_cast<int>(views.k.sizes[kRow]),
          .sequences = static_cast<int>(views.sequences),
          .capacity = static_cast<int>(views.capacity),
          .has_slots = views.slots ? 1 : 0,
          .has_token_scales = views.has_token_scales ? 1 : 0,
          .rotary = {strided_view(cos), strided_view(views.rotary_sin), element_of(cos.dtype),
                     static_cast<int>(cos.sizes[kRow]), static_cast<int>(2 * cos.sizes[kColumn]),
                     is_interleaved ? 1 : 0}};
}

}  // namespace

void append_kv(const Append& call, Stream stream) {
  const AppendViews views(call);
  const ContextScope context(stream, call.k_cache.data);
  const MemoryCheck memory(views.views(), context.ordinal(), stream);
  Plan plan(device(context.ordinal()));
  plan.variant =
      generator::append_variant(plan.variant.architecture, views.k.dtype, views.k_cache.dtype);
  record_append(plan.variant);
  // A call without rows loads it too, which is how a program prepares for a capture.
  const LoadedKernel& loaded = plan.kernel(generator::Pass::append_kv);
  const kernel::AppendArguments arguments = append_arguments(views, call.rotary_interleaved);
  const std::int64_t warps =
      std::int64_t{arguments.k.warps} + arguments.v.warps + arguments.q.warps;
  if (warps > 0) Queue(stream).launch(loaded, divide_up(warps, kernel::kHelperWarps), &arguments);
}

}  // namespace attnjit
