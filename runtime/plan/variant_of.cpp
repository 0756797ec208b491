#include "runtime/plan/variant_of.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "generator/spec/ordered.hpp"

namespace attnjit::runtime {
namespace {

constexpr std::int64_t kUsualMultiprocessors = 132;  // a variant cannot go by the device's own

// The fused backward has one tile for each key head. Short keys' are small enough to share a
// multiprocessor, and long queries can be split.
bool has_few_heads(const Shape& shape) {
  constexpr std::int64_t kLongQueries = 1024;
  return shape.keys > generator::kMostSingleBlockKeys && shape.queries < kLongQueries &&
         2 * shape.batch * shape.key_heads() <= 3 * kUsualMultiprocessors;
}

// Whether tiles of 128 queries would end sooner than those of 256, though each takes 0.6 as long.
bool has_few_tiles(const Shape& shape) {
  const auto rounds = [&](std::int64_t rows) {
    return divide_up(shape.batch * shape.heads() * divide_up(shape.queries, rows),
                     kUsualMultiprocessors);
  };
  const bool fills_last_tile = (shape.queries - 1) % 256 >= 128;  // or else that one takes less
  return rounds(256) <= (fills_last_tile ? 2 : 1) && 3 * rounds(128) < 5 * rounds(256);
}

// Whether no sequence can have enough rows to repay a plan and wgmma's tall tiles. In a packed
// batch, one may have all the queries.
bool is_small_step(const Shape& shape, const generator::Variant& variant) {
  // The decode family widens bytes in registers, which is faster while sequences have a query each.
  if (variant.has_quantised_keys() && !variant.is_wide() && shape.q_starts &&
      shape.queries <= shape.sequences && shape.heads_per_key <= generator::kFewRows)
    return true;
  const std::int64_t most_rows = variant.is_wide() ? generator::kFewRows / 4 : generator::kFewRows;
  return shape.queries * shape.heads_per_key <= (shape.q_starts ? 2 : 1) * most_rows;
}

// The key from which the first query's band counts.
std::int64_t first_diagonal(const Shape& shape) {
  return shape.causal == Causal::top_left ? 0 : shape.keys - shape.queries;
}

// The first and the last query see the fewest.
bool shows_every_query_a_key(const Shape& shape) {
  const std::int64_t diagonal = first_diagonal(shape);
  return shape.window.left + shape.window.right >= 0 && diagonal + shape.window.right >= 0 &&
         shape.queries + diagonal - shape.window.left <= shape.keys;
}

bool is_ordered(const Shape& shape, const generator::Variant& variant) {
  // Only a tile that meets a query can write its dQ.
  if (!may_be_ordered(shape, variant, std::min(shape.queries, shape.keys)) || !shape.has_rows() ||
      !shape.has_keys() || !shows_every_query_a_key(shape))
    return false;
  // That pass splits no tile, and its tiles start one after the other.
  constexpr std::int64_t kTileKeys = 128;
  const std::int64_t seen_keys =
      std::min(shape.keys, first_diagonal(shape) + shape.queries + shape.window.right) -
      std::max<std::int64_t>(first_diagonal(shape) - shape.window.left, 0);
  const std::int64_t tiles = shape.batch * shape.key_heads() * divide_up(seen_keys, kTileKeys);
  // Such a tile would follow the one before it by too many steps to find their data in L2.
  const bool lags = shape.band == generator::BandKind::window && shape.heads() > shape.key_heads();
  return shape.asks_for_order || (tiles >= 3 * kUsualMultiprocessors && !lags);
}

}  // namespace

bool may_be_ordered(const Shape& shape, const generator::Variant& variant, std::int64_t length) {
  // Whether it runs would go by the batch, and its sums differ from the other kernels'.
  return shape.asks_for_order ? can_order(variant)
                              : !shape.batch_invariant && gains_by_order(variant, length);
}

bool has_pair_form(const Shape& shape) {
  if (shape.queries < generator::kFewestSteadyQueries || shape.keys < 2 || !shape.has_rows() ||
      shape.group_key_heads != shape.group_heads || std::max(shape.batch, shape.groups) < 2 ||
      !may_have_pair_form(shape)) {
    return false;
  }
  const View& bias = shape.bias;
  if (!bias) return std::isfinite(shape.masked_score);
  const auto is = [&](std::int64_t batch, std::int64_t groups) {
    return bias.sizes == Extents{batch, groups, shape.group_heads, shape.queries, shape.keys};
  };
  // A bias whose elements overlap would grow in a copy.
  const double elements =
      std::accumulate(bias.sizes.begin(), bias.sizes.end(), 1., std::multiplies());
  return ((shape.batch > 1 && is(1, shape.groups)) || (shape.groups > 1 && is(shape.batch, 1))) &&
         elements * generator::bytes_of(bias.dtype) <= static_cast<double>(bias.bytes);
}

bool has_additive_mask(const Shape& shape) {
  const View& bias = shape.bias;
  if (!bias || !may_have_additive_mask(shape) || bias.strides[kColumn] == 0) return false;
  // Which of one row's keys are all that a query sees would go by the query.
  if (bias.strides[kRow] == 0 && shape.band != generator::BandKind::none) return false;
  // The search for a bound on the scores counts a batch entry's elements in 31 bits.
  const double elements = static_cast<double>(shape.heads()) *
                          static_cast<double>(shape.head_size) *
                          static_cast<double>(std::max(shape.queries, shape.keys));
  return bias.strides[kGroup] == 0 && bias.strides[kHead] == 0 && !has_pair_form(shape) &&
         elements < std::numeric_limits<int>::max();
}

bool may_have_additive_mask(const Shape& shape) {
  using enum generator::Feature;
  // Whether a lowered key counts would go by other sequences, or by scores that have no bound.
  return !shape.batch_invariant && !shape.is_ragged() && !shape.is_custom() &&
         !shape.features.has_any({boolean_mask, key_mask, alibi, e4m3_inputs});
}

bool may_summarise(const Shape& shape) {
  const bool hides_keys = shape.key_mask && !std::isfinite(shape.masked_score);
  return shape.mask || hides_keys ? !shape.is_ragged() && !shape.is_sparse()
                                  : has_additive_mask(shape);
}

bool may_have_few_tiles(const Shape& shape, const generator::Variant& variant) {
  using generator::Feature;
  // Only wgmma kernels have tall tiles to give up.
  return variant.architecture == generator::kHopper && generator::is_half(shape.dtype) &&
         !shape.batch_invariant && !shape.is_ragged() &&
         !variant.features.has_any({Feature::pair_form, Feature::decoding});
}

bool is_serving(const Shape& shape, const generator::Variant& variant, bool is_packed,
                bool is_small) {
  using enum generator::Feature;
  if (variant.has(e4m3_inputs)) return false;
  if (variant.features.has_any({key_indices, invariant})) return true;
  // Other calls may come without the workspace that a plan needs.
  if (!shape.is_ragged()) return false;
  const bool reads_cache =
      variant.features.has_any({paged, decoding, values_in_keys}) || variant.has_quantised_keys();
  // An invariant batch that is not packed keeps its own splits.
  return reads_cache && !is_small && (is_packed || !shape.batch_invariant);
}

Layout kernel_layout(const Shape& shape, Layout of_matrices) {
  const std::int64_t in_vector = kVectorBytes / generator::bytes_of(shape.key_dtype);
  const bool is_whole = shape.head_size % in_vector == 0 && shape.value_size % in_vector == 0;
  return is_whole ? of_matrices : Layout::unaligned;
}

bool can_stage_bias(const Shape& shape) {
  const View& bias = shape.bias;
  if (!bias || bias.dtype == DType::f32) return false;
  const std::int64_t heads = bias.sizes[kGroup] * bias.sizes[kHead];
  // TMA cannot start a box at just any key, as packed sequences would need. An invariant call's
  // kernel must not go by the alignment of the bias's rows, which padding decides.
  return bias.layout() == Layout::even_heads && (heads == 1 || heads == shape.heads()) &&
         !shape.q_starts && !shape.kv_starts && !shape.batch_invariant;
}

generator::Variant variant_of(const Shape& shape, generator::Architecture architecture,
                              Layout layout) {
  using generator::Feature;
  const generator::LengthClass lengths = length_class(shape);
  generator::Variant variant{.architecture = architecture,
                             .dtype = shape.dtype,
                             .head_size = shape.head_size,
                             .value_size = shape.value_size,
                             .band = shape.band,
                             .features = shape.features - generator::kImplied,
                             .short_keys = lengths.short_keys,
                             .functions = shape.functions.code()};
  variant.set_layout(kernel_layout(shape, layout));
  if (can_stage_bias(shape)) variant.set_bias(Feature::staged_bias);
  if (architecture.capability < 80) variant.features.set(Feature::tf32, false);

  const std::int64_t tile_queries = shape.key_indices ? 1 : shape.mean_queries();
  const bool decodes_few_rows = lengths.decoding && !variant.has_quantised_keys() &&
                                !shape.batch_invariant &&
                                tile_queries * shape.heads_per_key <= generator::kFewRows;
  variant.features.set(Feature::pair_form, has_pair_form(shape));
  variant.features.set(Feature::additive_mask, has_additive_mask(shape));
  variant.features.set(Feature::few_heads, lengths.short_keys > 0 && has_few_heads(shape));
  variant.features.set(Feature::ordered, is_ordered(shape, variant));
  variant.features.set(Feature::decoding, lengths.decoding);
  variant.features.set(Feature::serving,
                       is_serving(shape, variant, bool(shape.q_starts),
                                  lengths.decoding && is_small_step(shape, variant)));
  variant.features.set(Feature::few_tiles,
                       may_have_few_tiles(shape, variant) && has_few_tiles(shape));
  variant.features.set(Feature::few_rows, lengths.few_queries || decodes_few_rows);
  return variant;
}

generator::LengthClass length_class(const Shape& shape, std::int64_t queries, std::int64_t keys) {
  if (shape.key_indices) queries = 1;  // since no two share their keys
  // These lengths may be those of other sequences, or of padding.
  if (shape.batch_invariant && shape.is_ragged()) keys = kLongestSequence;
  const bool is_invariant_pack = shape.batch_invariant && shape.q_starts;
  const bool may_decode =
      shape.is_ragged() || shape.batch_invariant || queries <= generator::kMostEvenlyDecodedQueries;
  const bool has_few_queries =
      is_invariant_pack || (may_decode && generator::is_decoding(queries, keys));
  if (is_invariant_pack) queries = kLongestSequence;
  if (shape.has_e4m3_inputs()) return {generator::length_bucket(queries, keys), 0, false, false};
  const bool decoding = shape.must_decode || (has_few_queries && !shape.blocks);
  const bool fits_one_tile = !shape.is_ragged() && !shape.is_custom() && !decoding;
  const int short_keys = fits_one_tile ? generator::short_key_bucket(queries, keys) : 0;
  return {generator::length_bucket(queries, keys), short_keys,
          short_keys > 0 && std::max(queries, keys) <= generator::kMostSingleBlockKeys, decoding};
}

}  // namespace attnjit::runtime
