#include "runtime/plan/variant_of.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace attnjit::runtime {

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

  const bool decodes_few_rows = lengths.decoding && !variant.has_quantised_keys() &&
                                !shape.batch_invariant &&
                                shape.mean_queries() * shape.heads_per_key <= generator::kFewRows;
  variant.features.set(Feature::pair_form, has_pair_form(shape));
  variant.features.set(Feature::decoding, lengths.decoding);
  variant.features.set(Feature::few_rows, lengths.few_queries || decodes_few_rows);
  return variant;
}

generator::LengthClass length_class(const Shape& shape, std::int64_t queries, std::int64_t keys) {
  // These lengths may be those of other sequences, or of padding.
  if (shape.batch_invariant && shape.is_ragged()) keys = kLongestSequence;
  const bool is_invariant_pack = shape.batch_invariant && shape.q_starts;
  const bool has_few_queries = is_invariant_pack || generator::is_decoding(queries, keys);
  if (is_invariant_pack) queries = kLongestSequence;
  const bool decoding = shape.must_decode || (has_few_queries && !shape.blocks);
  const bool fits_one_tile = !shape.is_ragged() && !shape.is_custom() && !decoding;
  const int short_keys = fits_one_tile ? generator::short_key_bucket(queries, keys) : 0;
  return {generator::length_bucket(queries, keys), short_keys,
          short_keys > 0 && std::max(queries, keys) <= generator::kMostSingleBlockKeys, decoding};
}

}  // namespace attnjit::runtime
