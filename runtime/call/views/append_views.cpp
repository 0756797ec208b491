#include "runtime/call/views/append_views.hpp"

#include "runtime/call/shape.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

constexpr double kMostAppendedRows = 0x1p31 - 1;

// Floats cannot overflow here, and are exact near the limit.
void require_countable(const View& view) {
  double rows = 1;
  for (const Axis axis : {kBatch, kGroup, kHead, kRow})
    rows *= static_cast<double>(std::max<std::int64_t>(view.sizes[axis], 1));
  if (rows > kMostAppendedRows || view.sizes[kRow] > kLongestSequence ||
      view.sizes[kColumn] > generator::kLargestSize) {
    refuse(
        "{}: expected batch * length * heads below 2^31, a length up to 2^29 and a size up to {}, "
        "found the shape {}",
        view.name, generator::kLargestSize, text_of(dims_of(view.sizes, view.axes)));
  }
}

void require_together(const char* first, bool has_first, const char* second, bool has_second) {
  if (has_first != has_second)
    refuse("expected both {} and {} or neither, found only {}", first, second,
           has_first ? first : second);
}

Extents with_extent(Extents extents, Axis axis, std::int64_t size) {
  extents[axis] = size;
  return extents;
}

}  // namespace

AppendViews::AppendViews(const Append& call) : orders(axis_orders("k", call.k.sizes)) {
  read_rows(call);
  read_places(call);
  read_scales(call);
  read_rotary(call);
  read_queries(call);
  const auto all = views();
  require_separate(joined(k_cache, v_cache, q_out), all);
  if (has_token_scales) require_separate(joined(k_scale, v_scale), all);
}

Extents AppendViews::extents(const char* name, const Dims& sizes) const {
  if (&axis_orders(name, sizes) != &orders)
    refuse("{}: expected {} axes, as k has, found the shape {}", name, orders.matrices.size(),
           text_of(sizes));
  return extents_of(sizes, orders.matrices);
}

View AppendViews::token_indices(const char* name, const Input& tensor) const {
  const bool is_flat = k.sizes[kBatch] == 1 && tensor.sizes.size() == 1;
  return {name,
          tensor,
          {tensor.dtype == DType::i64 ? DType::i64 : DType::i32, is_flat ? "r" : "br", k.sizes,
           "(one for each new token)"}};
}

void AppendViews::read_rows(const Append& call) {
  const DType dtype = call.k.dtype;
  if (!generator::is_float(dtype))
    refuse("k: expected the type f16, bf16 or f32, found {}", generator::name_of(dtype));
  k = {"k", call.k, {dtype, orders.matrices, extents("k", call.k.sizes)}};
  require_countable(k);
  const Extents given = extents("k_cache", call.k_cache.sizes);
  const Extents pool = with_extent(with_extent(k.sizes, kBatch, given[kBatch]), kRow, given[kRow]);
  const DType stored = generator::is_quantised(call.k_cache.dtype) ? call.k_cache.dtype : dtype;
  k_cache =
      View("k_cache", call.k_cache, {stored, orders.matrices, pool, "to match k's heads and size"})
          .require_writable();
  if (static_cast<double>(std::max<std::int64_t>(pool[kBatch], 1)) *
          static_cast<double>(std::max<std::int64_t>(pool[kRow], 1)) >
      kMostAppendedRows)
    refuse("k_cache: expected fewer than 2^31 slots, found the shape {}",
           text_of(call.k_cache.sizes));

  require_together("v", is_present(call.v), "v_cache", is_present(call.v_cache));
  if (!is_present(call.v)) return;
  const std::int64_t size = extents("v", call.v.sizes)[kColumn];
  v = {"v", call.v, {dtype, orders.matrices, with_extent(k.sizes, kColumn, size), "to match k"}};
  require_countable(v);
  v_cache = View("v_cache", call.v_cache,
                 {stored, orders.matrices, with_extent(pool, kColumn, size),
                  "to match k_cache and v's size"})
                .require_writable();
}

void AppendViews::read_places(const Append& call) {
  sequences = k.sizes[kBatch];
  if (!is_present(call.slots)) return read_sequences(call);
  for (const auto& [name, tensor] : {std::pair("page_table", &call.page_table),
                                     {"kv_lengths", &call.kv_lengths},
                                     {"q_starts", &call.q_starts}}) {
    if (is_present(*tensor))
      refuse("expected no {} beside slots, which say where each token goes", name);
  }
  slots = token_indices("slots", call.slots);
  capacity = k_cache.sizes[kBatch] * k_cache.sizes[kRow];
}

void AppendViews::read_sequences(const Append& call) {
  if (!is_present(call.kv_lengths))
    refuse("expected slots or kv_lengths, to say where the new tokens go");
  if (is_present(call.q_starts)) {
    sequences = packed_sequences(call.q_starts, "k", k.sizes[kBatch]);
    q_starts = View("q_starts", call.q_starts, list_form(DType::i32, sequences + 1, ""))
                   .require_contiguous();
  }
  kv_lengths = View("kv_lengths", call.kv_lengths,
                    list_form(DType::i32, sequences, "(one for each sequence)"))
                   .require_contiguous();
  const std::int64_t pages =
      is_present(call.page_table) ? pages_per_sequence(call.page_table, k_cache.sizes[kRow]) : 1;
  page_table = {"page_table", call.page_table, page_table_form(sequences, pages)};
  capacity = pages * k_cache.sizes[kRow];
  if (!page_table && (k_cache.sizes[kBatch] != sequences || capacity > kLongestSequence)) {
    refuse(
        "k_cache: expected an entry of up to 2^29 keys for each of the {} sequences, or a "
        "page_table; found the shape {}",
        sequences, text_of(call.k_cache.sizes));
  }
}

void AppendViews::read_scales(const Append& call) {
  const bool has_k_scale = is_present(call.k_scale);
  if ((has_k_scale || is_present(call.v_scale)) && k_cache.dtype == k.dtype)
    refuse("{}: expected caches in e4m3, e5m2 or i8, found {}", has_k_scale ? "k_scale" : "v_scale",
           generator::name_of(k.dtype));
  if (is_present(call.v_scale) && !v) refuse("expected no v_scale without v");
  has_token_scales = is_per_token(call.k_scale.sizes, call.k_cache.sizes) ||
                     is_per_token(call.v_scale.sizes, call.k_cache.sizes);
  if (has_token_scales) {
    const Form form = token_scale_form(orders, k_cache.sizes);
    k_scale = required_view("k_scale", call.k_scale, form).require_writable();
    if (v) v_scale = required_view("v_scale", call.v_scale, form).require_writable();
  } else {
    const Form form = head_scale_form(orders, with_extent(k.sizes, kBatch, sequences));
    k_scale = {"k_scale", call.k_scale, form};
    v_scale = {"v_scale", call.v_scale, form};
  }
}

void AppendViews::read_rotary(const Append& call) {
  require_together("rotary_cos", is_present(call.rotary_cos), "rotary_sin",
                   is_present(call.rotary_sin));
  if (!is_present(call.rotary_cos)) {
    if (is_present(call.positions) || is_present(call.q))
      refuse("expected rotary_cos and rotary_sin beside {}",
             is_present(call.q) ? "q" : "positions");
    return;
  }
  const Dims& sizes = call.rotary_cos.sizes;
  if (sizes.size() != 2 || sizes[0] < 0 || sizes[0] > kLongestSequence || sizes[1] < 0 ||
      sizes[1] > k.sizes[kColumn] / 2) {
    refuse(
        "rotary_cos: expected the shape [positions, pairs], with up to 2^29 positions and {} pairs "
        "(half of k's size), found {}",
        k.sizes[kColumn] / 2, text_of(sizes));
  }
  const Form form{call.rotary_cos.dtype == DType::f32 ? DType::f32 : k.dtype, "rc",
                  extents_of(sizes, "rc"), "to match rotary_cos"};
  rotary_cos = {"rotary_cos", call.rotary_cos, form};
  rotary_sin = {"rotary_sin", call.rotary_sin, form};
  positions = token_indices("positions", call.positions);
  if (slots && !positions)
    refuse("expected positions for the rotary embedding, since slots give none");
}

void AppendViews::read_queries(const Append& call) {
  require_together("q", is_present(call.q), "q_out", is_present(call.q_out));
  if (!is_present(call.q)) return;
  const Extents given = extents("q", call.q.sizes);
  Form form{k.dtype, orders.matrices, with_extent(k.sizes, kHead, given[kHead]),
            "to match k in all but its heads"};
  if (!q_starts && !positions) {
    form.extents[kRow] = given[kRow];
    form.reason = "to match k's batch and size";
  }
  q = {"q", call.q, form};
  require_countable(q);
  form.reason = "to match q";
  q_out = View("q_out", call.q_out, form).require_writable();
}

}  // namespace attnjit::runtime
