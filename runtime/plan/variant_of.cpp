// Which kernels a call's shape asks for.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <numeric>

#include "generator/families/decode/family.hpp"
#include "runtime/call/shape.hpp"

namespace attnjit::runtime {

using generator::BiasKind;

std::string_view forced_family(const Attention& call) {
  if (!call.family.empty()) return call.family;
  if (call.splits > 1) return generator::decode::kFamily;
  const char* const from_environment = std::getenv("ATTNJIT_FAMILY");
  return from_environment != nullptr ? from_environment : "";
}

bool Shape::has_pair_form() const {
  if (queries < generator::kFewestSteadyQueries || keys < 2 || !has_rows() ||
      group_key_heads != group_heads || std::max(batch, groups) < 2 || !may_have_pair_form()) {
    return false;
  }
  if (!bias) return std::isfinite(masked_score);
  const auto is = [&](std::int64_t own_batch, std::int64_t own_groups) {
    return bias.sizes == Extents{own_batch, own_groups, group_heads, queries, keys};
  };
  // A bias whose elements overlap would grow in a copy.
  const double elements =
      std::accumulate(bias.sizes.begin(), bias.sizes.end(), 1., std::multiplies());
  return ((batch > 1 && is(1, groups)) || (groups > 1 && is(batch, 1))) &&
         elements * generator::bytes_of(bias.dtype) <= static_cast<double>(bias.bytes);
}

generator::Variant Shape::variant(generator::Architecture architecture, Layout layout) const {
  const bool one_head_stride = bias.sizes[kGroup] * bias.sizes[kHead] == 1 ||
                               bias.sizes[kGroup] * bias.sizes[kHead] == heads();
  // TMA cannot start a box at just any key, as packed sequences would need. An invariant call's
  // kernel must not go by the alignment of the bias's rows, which padding decides.
  const bool stageable = bias.layout() == Layout::even_heads && one_head_stride && !q_starts &&
                         !kv_starts && !batch_invariant;
  const auto is_whole = [&](std::int64_t size) {
    return size % (kVectorBytes / generator::bytes_of(key_dtype)) == 0;
  };
  const generator::LengthClass lengths = length_class();
  const bool decodes_few_rows = lengths.decoding && key_dtype == dtype && !batch_invariant &&
                                mean_queries() * heads_per_key <= generator::decode::kFewRows;
  return {.architecture = architecture,
          .dtype = dtype,
          .head_size = head_size,
          .value_size = value_size,
          .mask = band,
          .ragged = is_ragged(),
          .bias = !bias                      ? BiasKind::none
                  : bias.dtype == DType::f32 ? BiasKind::direct_f32
                  : stageable                ? BiasKind::staged
                                             : BiasKind::direct,
          .boolean_mask = bool(mask),
          .key_mask = bool(key_mask),
          .finite_key_mask = std::isfinite(masked_score),
          .softcap = softcap.has_value(),
          .alibi = bool(alibi_slopes),
          .sinks = bool(sinks),
          .dropout = dropped_draws > 0,
          .layout = is_whole(head_size) && is_whole(value_size) ? layout : Layout::unaligned,
          .tf32 = tf32 && dtype == DType::f32 && architecture.capability >= 80,
          .short_keys = lengths.short_keys,
          .pair_form = has_pair_form(),
          .block_lists = bool(blocks),
          .functions = functions.code(),
          .decoding = lengths.decoding,
          .few_rows = lengths.few_queries || decodes_few_rows,
          .paged = bool(page_table),
          .quantised = key_dtype != dtype ? std::optional(key_dtype) : std::nullopt,
          .f32_out = out_dtype != dtype};
}

generator::LengthClass Shape::length_class(std::int64_t own_queries, std::int64_t own_keys) const {
  // These lengths may be those of other sequences, or of padding.
  if (batch_invariant && is_ragged()) own_keys = kLongestSequence;
  const bool has_few_queries =
      (batch_invariant && q_starts) || generator::is_decoding(own_queries, own_keys);
  if (batch_invariant && q_starts) own_queries = kLongestSequence;
  const bool decoding = must_decode || (has_few_queries && !blocks);
  const bool fits_one_tile = !is_ragged() && !is_custom() && !decoding;
  const int short_keys = fits_one_tile ? generator::short_key_bucket(own_queries, own_keys) : 0;
  return {generator::length_bucket(own_queries, own_keys), short_keys,
          short_keys > 0 && std::max(own_queries, own_keys) <= generator::kMostSingleBlockKeys,
          decoding};
}

}  // namespace attnjit::runtime
