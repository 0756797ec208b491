#include "runtime/call/shape.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "generator/select/families.hpp"
#include "generator/select/schedule_text.hpp"
#include "runtime/call/option_checks.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

using generator::BandKind;

constexpr std::int64_t kMostTiles = (std::int64_t{1} << 31) - 1;
constexpr std::int64_t kFewestTileRows = 64;

// The result and `extension` are within kLongestSequence of zero, as every key is of a query's own.
std::int64_t reach_of(std::int64_t reach, std::int64_t extension) {
  return reach == -1 ? kLongestSequence : std::min(reach, kLongestSequence - extension) + extension;
}

int dropped_draws_of(float rate) {
  const double exact = double{rate} * kDropoutDraws;
  const double rounded = std::round(exact);
  if (std::abs(rounded - exact) > (kDropoutDraws - exact) / 10) {
    refuse(
        "dropout: rounding the rate {} to a multiple of 2^-15 would change the share that is kept "
        "by more than a tenth; expected such a multiple, or 0.9998 at most",
        rate);
  }
  return static_cast<int>(rounded);
}

// In elements, and zero along an axis of size one.
Dims strides_of(const Input& tensor) {
  Dims strides = tensor.sizes;
  std::uint64_t dense = 1;  // which may wrap, since the sizes are not yet known to fit in memory
  for (std::size_t axis = strides.size(); axis-- > 0; dense *= tensor.sizes[axis]) {
    strides[axis] =
        tensor.strides.size() != 0 ? tensor.strides[axis] : static_cast<std::int64_t>(dense);
    if (tensor.sizes[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

// Narrower heads gain nothing from it. Without addresses, only a v that is narrower than k and yet
// has its strides is known to be a view.
bool has_values_in_keys(const Attention& call, std::int64_t head_size, std::int64_t value_size) {
  return may_have_values_in_keys(head_size, value_size) && call.v.data == call.k.data &&
         (call.k.data != nullptr || (value_size < head_size && call.v.strides.size() != 0)) &&
         strides_of(call.v) == strides_of(call.k);
}

}  // namespace

bool is_per_token(const Dims& scale, const Dims& keys) {
  // Without a head axis, [sequences, 1] has a value for each sequence.
  return scale.size() + 1 == keys.size() && (scale.size() > 2 || scale[1] != 1);
}

void put_values_in_keys(Attention& call) {
  call.v.data = call.k.data;
  call.v.strides = strides_of(call.k);
}

Form list_form(DType dtype, std::int64_t count, const char* reason) {
  return {dtype, "c", {1, 1, 1, 1, count}, reason};
}

Form page_table_form(std::int64_t sequences, std::int64_t pages) {
  return {DType::i32, "br", {sequences, 1, 1, pages, 1}, "(sequences, pages)"};
}

Form head_scale_form(const AxisOrders& orders, Extents sequences_and_heads) {
  return {
      DType::f32, orders.slopes, sequences_and_heads,
      sequences_and_heads[kGroup] > 1 ? "(sequences, groups, key heads)" : "(sequences, key heads)",
      true};
}

Form token_scale_form(const AxisOrders& orders, const Extents& cache) {
  return {DType::f32, orders.matrices.substr(0, orders.matrices.size() - 1), cache,
          "(the cache's without its last axis), since a scale is given for each token"};
}

std::int64_t packed_sequences(const Input& q_starts, const char* packed, std::int64_t batch) {
  const Dims& sizes = q_starts.sizes;
  if (sizes.size() != 1 || sizes[0] < 1 || sizes[0] > kLongestSequence)
    refuse("q_starts: expected the shape [sequences + 1], found {}", text_of(sizes));
  if (batch != 1)
    refuse("{}: expected a batch size of 1 for packed sequences, found {}", packed, batch);
  return sizes[0] - 1;
}

std::int64_t pages_per_sequence(const Input& page_table, std::int64_t page_size) {
  const Dims& sizes = page_table.sizes;
  if (sizes.size() != 2 || sizes[0] < 0 || sizes[1] < 0)
    refuse("page_table: expected the shape [sequences, pages], found {}", text_of(sizes));
  if (sizes[1] > kLongestSequence / std::max<std::int64_t>(page_size, 1)) {
    refuse("page_table: expected room for at most {} keys, found {} pages of {}", kLongestSequence,
           sizes[1], page_size);
  }
  return sizes[1];
}

Form dropout_state_form() { return list_form(DType::i64, 2, "(seed, offset)"); }

float dropout_rate_of(double rate) {
  return static_cast<float>(rate < 1 ? std::min<double>(rate, std::nextafter(1.F, 0.F)) : rate);
}

std::string_view forced_family(const Attention& call) {
  if (!call.family.empty()) return call.family;
  if (call.splits > 1) return generator::decoding_family().name;
  const char* const from_environment = std::getenv("ATTNJIT_FAMILY");
  return from_environment != nullptr ? from_environment : "";
}

Shape::Shape(const Attention& call)
    : orders(axis_orders("q", call.q.sizes)),
      dtype(call.q.dtype != DType::e4m3    ? call.q.dtype
            : call.out.dtype == DType::f16 ? DType::f16
                                           : DType::bf16),
      query_dtype(call.q.dtype),
      key_dtype(generator::is_quantised(call.k.dtype) && !has_e4m3_inputs() ? call.k.dtype
                                                                            : query_dtype),
      out_dtype(call.out.dtype == DType::f32 ? DType::f32 : dtype),
      causal(call.causal),
      diagonal(call.diagonal),
      seed(call.dropout.seed),
      offset(call.dropout.offset),
      splits(call.splits),
      sm_margin(call.sm_margin),
      batch_invariant(call.batch_invariant),
      must_decode(key_dtype != query_dtype || is_present(call.key_indices) ||
                  generator::is_for_decoding(forced_family(call))),
      asks_for_order(generator::names_pass(call.schedule, generator::Pass::dkvq)),
      functions(call.functions) {
  read_sizes(call);
  read_options(call);
  read_band(call);
  read_sequences(call);
  check_limits();
  has_e4m3_inputs() ? read_input_scales(call) : read_scales(call);
  read_score_tensors(call);
  blocks = {call.blocks, {batch, heads(), queries, keys}};
  if (blocks && q_starts)
    refuse("expected no block lists for packed sequences; a mask function alone serves them");
  if (blocks && must_decode)
    refuse(
        "expected no block lists with quantised keys, splits or the decode family; a mask function "
        "alone serves them");
  if (has_rows() || has_keys()) functions.require_elements();
  read_features();
  features.set(generator::Feature::exact, features.has(generator::Feature::eight_bit) &&
                                              (batch_invariant || is_present(call.statistics)));
  if (const Output& room = call.mask_summary; is_present(room)) {
    if (room.sizes.size() != 1 || room.sizes[0] < 0)
      refuse("mask_summary: expected the shape [bytes], found {}", text_of(room.sizes));
    mask_summary = View("mask_summary", room, {DType::i8, "c", {1, 1, 1, 1, room.sizes[0]}});
    mask_summary.require_contiguous().require_alignment(kVectorBytes);
  }
}

void Shape::read_sizes(const Attention& call) {
  for (const auto& [name, tensor] : {std::pair("k", &call.k), {"v", &call.v}}) {
    if (&axis_orders(name, tensor->sizes) != &orders) {
      refuse("{}: expected {} axes, as q has, found the shape {}", name, call.q.sizes.size(),
             text_of(tensor->sizes));
    }
  }
  const Extents q = extents_of(call.q.sizes, orders.matrices);
  const Extents k = extents_of(call.k.sizes, orders.matrices);
  batch = q[kBatch];
  groups = q[kGroup];
  group_heads = q[kHead];
  group_key_heads = k[kHead];
  const bool is_expanded = call.k.strides.size() == call.k.sizes.size() &&
                           extents_of(call.k.strides, orders.matrices)[kHead] == 0;
  heads_per_key = is_expanded || group_key_heads < 1 ? group_heads : group_heads / group_key_heads;
  queries = q[kRow];
  keys = k[kRow];
  if (is_present(call.key_indices)) read_key_indices(call);
  if (is_present(call.page_table)) read_pages(call);
  head_size = q[kColumn];
  value_size = call.v.sizes[call.v.sizes.size() - 1];
  key_form(head_size, "to match q's batch and head size").check("k", call.k.dtype, call.k.sizes);
  key_form(value_size, "to match k").check("v", call.v.dtype, call.v.sizes);
  if (group_key_heads > group_heads ||
      (group_heads != 0 && (group_key_heads == 0 || group_heads % group_key_heads != 0))) {
    refuse(
        "k: expected a number of heads that divides q's {}, found {} (the axes are batch, "
        "length, heads, head size)",
        group_heads, group_key_heads);
  }
  values_in_keys = has_values_in_keys(call, head_size, value_size);
}

void Shape::read_pool(const Attention& call) {
  pool_pages = call.k.sizes[0];
  page_size = call.k.sizes[1];
  if (pool_pages < 1 || pool_pages > kMostTiles || page_size < 1 || page_size > kLongestSequence)
    refuse("k: expected a pool of 1 to 2^31 - 1 pages of 1 to 2^29 keys, found the shape {}",
           text_of(call.k.sizes));
}

void Shape::read_pages(const Attention& call) {
  read_pool(call);
  keys = pages_per_sequence(call.page_table, page_size) * page_size;
  if (!is_present(call.kv_lengths)) refuse("expected kv_lengths beside page_table");
}

void Shape::read_key_indices(const Attention& call) {
  for (const auto& [name, is_given] :
       {std::pair("page_table", is_present(call.page_table)),
        {"kv_lengths", is_present(call.kv_lengths)},
        {"q_starts or kv_starts", is_present(call.q_starts) || is_present(call.kv_starts)},
        {"causal mask or window",
         call.causal != Causal::none || call.window.left != -1 || call.window.right != -1},
        {"mask or key_mask", is_present(call.mask) || is_present(call.key_mask)},
        {"block lists", is_present(call.blocks.mask_block_cnt)},
        {"bias or alibi_slopes", is_present(call.bias) || is_present(call.alibi_slopes)},
        {"functions", !call.functions.mask.empty() || !call.functions.score.empty()},
        {"dropout", call.dropout.rate != 0}}) {
    if (is_given)
      refuse(
          "expected no {} beside key_indices, whose keys have no positions and whose queries have "
          "no sequences",
          name);
  }
  const Dims& sizes = call.key_indices.sizes;
  if (sizes.size() != 3 || sizes[2] < 0 || sizes[2] > kLongestSequence)
    refuse("key_indices: expected the shape [batch, queries, count], found {}", text_of(sizes));
  read_pool(call);
  if (pool_pages * page_size > kMostTiles)
    refuse("k: expected fewer than 2^31 slots beside key_indices, found the shape {}",
           text_of(call.k.sizes));
  keys = sizes[2];
  key_indices = {"key_indices",
                 call.key_indices,
                 {DType::i32, "brc", {batch, 1, 1, queries, keys}, "(batch, queries, count)"}};
  if (key_indices.bytes != 0 && keys > 1 && key_indices.strides[kColumn] != sizeof(std::int32_t)) {
    refuse("key_indices: expected each query's to be contiguous, found a stride of {}",
           call.key_indices.strides[2]);
  }
}

void Shape::read_input_scales(const Attention& call) {
  const auto read = [&](const char* name, const Input& scale, const Input& tensor, int& shift) {
    Extents extents = extents_of(tensor.sizes, orders.matrices);
    if (!is_per_token(scale.sizes, tensor.sizes)) {
      Form form = head_scale_form(orders, {sequences, extents[kGroup], extents[kHead], 1, 1});
      form.reason = "(sequences, and its tensor's heads)";
      return View(name, scale, form);
    }
    for (shift = 0; extents[kRow] > std::max<std::int64_t>(scale.sizes[1], 1); ++shift)
      extents[kRow] = divide_up(extents[kRow], 2);
    Form form = runtime::token_scale_form(orders, extents);
    form.reason = "(its tensor's without the last axis, and a row for every 1, 2, 4, ... rows)";
    return View(name, scale, form);
  };
  q_scale = read("q_scale", call.q_scale, call.q, scale_shifts.q);
  k_scale = read("k_scale", call.k_scale, call.k, scale_shifts.k);
  v_scale = read("v_scale", call.v_scale, call.v, scale_shifts.v);
  if (batch_invariant && (scale_shifts.k >= 0 || scale_shifts.v >= 0))
    refuse("batch_invariant: expected k_scale and v_scale for each head, since q is in e4m3");
}

void Shape::read_scales(const Attention& call) {
  if (is_present(call.q_scale))
    refuse("q_scale: expected q in e4m3, found {}", generator::name_of(dtype));
  const bool has_k_scale = is_present(call.k_scale);
  if ((has_k_scale || is_present(call.v_scale)) && key_dtype == dtype)
    refuse("{}: expected k and v in e4m3, e5m2 or i8, found {}",
           has_k_scale ? "k_scale" : "v_scale", generator::name_of(dtype));
  has_token_scales = is_per_token(call.k_scale.sizes, call.k.sizes) ||
                     is_per_token(call.v_scale.sizes, call.k.sizes);
  if (!has_token_scales) {
    const Form form = head_scale_form(orders, {sequences, groups, group_key_heads, 1, 1});
    k_scale = {"k_scale", call.k_scale, form};
    v_scale = {"v_scale", call.v_scale, form};
    return;
  }
  k_scale = required_view("k_scale", call.k_scale, token_scale_form()).require_even_heads();
  v_scale = required_view("v_scale", call.v_scale, token_scale_form()).require_even_heads();
  // Kernels take the heads of an expanded k for one.
  if (heads_per_key * group_key_heads > group_heads &&
      (k_scale.strides[kHead] != 0 || v_scale.strides[kHead] != 0))
    refuse("expected k_scale and v_scale to be expanded along the heads, as k is");
}

void Shape::read_options(const Attention& call) {
  features = features_of_options(call);
  scale = call.scale.value_or(static_cast<float>(1 / std::sqrt(std::max<double>(head_size, 1))));
  if (call.softcap && !std::isfinite(scale / *call.softcap))
    refuse("softcap: expected scale / softcap to fit a float, found {} / {}", scale, *call.softcap);
  if (splits > 1 && !generator::is_for_decoding(forced_family(call)))
    refuse("splits: expected 1 at most, since the family '{:.80}' is forced", call.family);

  dropped_draws = dropped_draws_of(call.dropout.rate);
  dropout_state =
      View("dropout_state", call.dropout.state, dropout_state_form()).require_contiguous();
}

void Shape::read_band(const Attention& call) {
  window = {reach_of(call.window.left, -diagonal), reach_of(call.window.right, diagonal)};
  if (causal != Causal::none) window.right = diagonal;
  if (causal != Causal::none || call.window.right >= 0) band = BandKind::causal;
  if (call.window.left >= 0) band = BandKind::window;
}

void Shape::read_sequences(const Attention& call) {
  sequences = batch;
  const bool is_paged = is_present(call.page_table);
  if (!is_paged && is_present(call.q_starts) != is_present(call.kv_starts)) {
    refuse("expected both q_starts and kv_starts or neither, found only {}",
           is_present(call.q_starts) ? "q_starts" : "kv_starts");
  }
  if (is_present(call.q_starts)) sequences = packed_sequences(call.q_starts, "q", batch);
  const Form starts = list_form(DType::i32, sequences + 1, "to match q_starts");
  const Form each = list_form(DType::i32, sequences, "(one for each sequence)");
  q_starts = View("q_starts", call.q_starts, starts).require_contiguous();
  kv_starts = View("kv_starts", call.kv_starts, is_paged ? each : starts).require_contiguous();
  kv_lengths = View("kv_lengths", call.kv_lengths, each).require_contiguous();
  if (!is_paged) return;
  page_table = {"page_table", call.page_table, page_table_form(sequences, keys / page_size)};
}

void Shape::read_score_tensors(const Attention& call) {
  mask = {"mask", call.mask, score_form(DType::boolean, true)};
  const bool has_groups = call.q.sizes.size() == 5 && call.key_mask.sizes.size() > 2;
  key_mask = {"key_mask",
              call.key_mask,
              {DType::boolean,
               has_groups ? "bgc" : "bc",
               {batch, groups, 1, 1, keys},
               has_groups ? "(batch, groups, keys)" : "(batch, keys)",
               true}};
  if (key_mask) masked_score = call.masked_score.value_or(masked_score);
  bias = {"bias", call.bias, score_form(call.bias.dtype == DType::f32 ? DType::f32 : dtype, true)};
  alibi_slopes = {"alibi_slopes",
                  call.alibi_slopes,
                  {DType::f32,
                   orders.slopes,
                   {sequences, groups, group_heads, 1, 1},
                   "(sequences, heads)",
                   true}};
  Form of_sinks = sinks_form();
  if (generator::is_float(call.sinks.dtype)) of_sinks.dtype = call.sinks.dtype;
  sinks = {"sinks", call.sinks, of_sinks};
}

void Shape::read_features() {
  using generator::Feature;
  features.set(Feature::band, band != BandKind::none);
  features.set(Feature::ragged, is_ragged());
  features.set(Feature::paged, bool(page_table));
  if (key_dtype != query_dtype) features = features | generator::features_of_keys(key_dtype);
  features.set(Feature::e4m3_inputs, has_e4m3_inputs());
  features.set(Feature::block_scales, scale_shifts.k >= 0 || scale_shifts.v >= 0);
  features.set(Feature::token_scales, has_token_scales);
  features.set(Feature::key_indices, bool(key_indices));
  features.set(Feature::values_in_keys, values_in_keys);
  features.set(bias.dtype == DType::f32 ? Feature::f32_bias : Feature::direct_bias, bool(bias));
  features.set(Feature::boolean_mask, bool(mask));
  features.set(Feature::key_mask, bool(key_mask));
  features.set(Feature::alibi, bool(alibi_slopes));
  features.set(Feature::sinks, bool(sinks));
  features.set(Feature::block_lists, bool(blocks));

  // An option may be set, and yet do nothing in this call.
  if (!std::isfinite(masked_score)) features.set(Feature::finite_key_mask, false);
  if (dropped_draws == 0) features.set(Feature::dropout, false);
  if (dtype != DType::f32) features.set(Feature::tf32, false);
  if (has_e4m3_inputs()) features.set(Feature::eight_bit, false);
  // Queries with key_indices are packed without offsets.
  features.set(Feature::invariant, wants_invariance() && (q_starts || key_indices));
}

void Shape::check_limits() const {
  if (std::max(queries, keys) > kLongestSequence) {
    refuse("{}: expected a length of at most {}, found {}", queries > keys ? "q" : "k",
           kLongestSequence, std::max(queries, keys));
  }
  // Floats cannot overflow here, and are exact near the limit.
  const std::int64_t tiles_per_entry = divide_up(std::max(queries, keys), kFewestTileRows);
  const double tiles = static_cast<double>(batch) * static_cast<double>(tiles_per_entry) +
                       (q_starts ? static_cast<double>(segments()) : 0);
  if (const double count =
          std::max(tiles, 1.) * static_cast<double>(groups) * static_cast<double>(group_heads);
      std::max(count, static_cast<double>(batch)) > kMostTiles) {
    refuse("q: expected batch * heads * ceil(length / {}) below 2^31, found {:.0f}",
           kFewestTileRows, count);
  }
}

std::int64_t Shape::most_tiles(std::int64_t rows, std::int64_t tile_rows) const {
  return batch * (rows / tile_rows) + segments();
}

Form Shape::query_form(std::int64_t columns, const char* reason) const {
  return {query_dtype, orders.matrices, {batch, groups, group_heads, queries, columns}, reason};
}

Form Shape::key_form(std::int64_t columns, const char* reason) const {
  const auto [entries, rows] =
      page_size > 0 ? std::pair(pool_pages, page_size) : std::pair(batch, keys);
  return {key_dtype, orders.matrices, {entries, groups, group_key_heads, rows, columns}, reason};
}

Form Shape::token_scale_form() const {
  return runtime::token_scale_form(orders, key_form(1, "").extents);
}

Form Shape::out_form(const char* reason) const {
  Form form = query_form(value_size, reason);
  form.dtype = out_dtype;
  return form;
}

Form Shape::score_form(DType type, bool broadcasts) const {
  return {type,
          orders.scores,
          {batch, groups, group_heads, queries, keys},
          orders.scores.size() == 3 ? "(batch, queries, keys)" : "(batch, heads, queries, keys)",
          broadcasts};
}

Form Shape::lse_form() const {
  return {
      DType::f32, orders.rows, {batch, groups, group_heads, queries, 1}, "(batch, heads, queries)"};
}

Form Shape::statistics_form() const {
  return {DType::f32,
          orders.statistics,
          {batch, groups, group_heads, queries, 2},
          "(batch, heads, queries, 2)"};
}

Form Shape::sinks_form() const {
  return {sinks.dtype, orders.heads, {1, groups, group_heads, 1, 1}, "(heads)"};
}

}  // namespace attnjit::runtime
