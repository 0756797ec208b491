#include "runtime/reference/scores.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/call/shape.hpp"
#include "runtime/reference/device_functions.hpp"

namespace attnjit::reference {
namespace {

// Axes line up from the last, and those of size one repeat.
std::int64_t broadcast_index(const HostTensor& tensor, const Dims& place) {
  std::int64_t index = 0;
  const std::int64_t* at = place.end() - tensor.sizes.size();
  for (const std::int64_t size : tensor.sizes) index = index * size + *at++ % size;
  return index;
}

// In a tensor with a value for each sequence and each head of some matrices.
std::int64_t index_of_head(const HostTensor& tensor, const Dims& matrices, const Sequence& sequence,
                           std::int64_t head) {
  return broadcast_index(tensor, matrices.size() == 5
                                     ? Dims{sequence.index, head / matrices[3], head % matrices[3]}
                                     : Dims{sequence.index, head});
}

}  // namespace

std::vector<Sequence> sequences_of(const Inputs& inputs) {
  const std::int64_t queries = inputs["q"].sizes[1];
  std::vector<Sequence> sequences;
  const HostTensor* const q_starts = inputs.find("q_starts");
  for (std::int64_t i = 0; i < (q_starts != nullptr ? q_starts->count() - 1 : inputs["q"].sizes[0]);
       ++i) {
    Sequence& sequence =
        sequences.emplace_back(Sequence{i, i, 0, queries, 0, inputs["k"].sizes[1]});
    if (q_starts != nullptr) {
      sequence.batch = 0;
      sequence.first_query = q_starts->integer(i);
      sequence.queries = q_starts->integer(i + 1) - sequence.first_query;
    }
    if (const HostTensor* const kv_starts = inputs.find("kv_starts")) {
      sequence.first_key = kv_starts->integer(i);
      if (inputs.find("page_table") == nullptr)
        sequence.keys = kv_starts->integer(i + 1) - sequence.first_key;
    }
    if (const HostTensor* const lengths = inputs.find("kv_lengths"))
      sequence.keys = lengths->integer(i);
    if (const HostTensor* const indices = inputs.find("key_indices"))
      sequence.keys = indices->sizes[2];
  }
  if (q_starts != nullptr) {
    const std::int64_t end = q_starts->integer(q_starts->count() - 1);
    sequences.push_back({.queries = q_starts->integer(0)});
    sequences.push_back({.first_query = end, .queries = queries - end});
  }
  return sequences;
}

std::int64_t stored_row(const Inputs& inputs, const Sequence& sequence, std::int64_t key,
                        std::int64_t query) {
  if (const HostTensor* const indices = inputs.find("key_indices"))
    return indices->integer(broadcast_index(*indices, {sequence.batch, query, key}));
  const std::int64_t rows = inputs["k"].sizes[1];
  const std::int64_t place = sequence.first_key + key;
  const HostTensor* const table = inputs.find("page_table");
  if (table == nullptr) return sequence.batch * rows + place;
  return table->integer(sequence.index * table->sizes[1] + place / rows) * rows + place % rows;
}

double scale_of(const Inputs& inputs, const std::string& tensor, const Sequence& sequence,
                std::int64_t slot, std::int64_t head) {
  const HostTensor* const scales = inputs.find(tensor + "_scale");
  if (scales == nullptr || sequence.index < 0) return 1;
  const Dims& sizes = inputs[tensor].sizes;
  if (!runtime::is_per_token(scales->sizes, sizes))
    return scales->get(index_of_head(*scales, sizes, sequence, head));
  std::int64_t block = 1;
  while (block * scales->sizes[1] < sizes[1]) block *= 2;
  const std::int64_t row = slot / sizes[1] * scales->sizes[1] + slot % sizes[1] / block;
  return scales->get(row * Scorer::heads_of(inputs[tensor]) + head);
}

Scorer::Scorer(const Inputs& inputs)
    : inputs_(inputs),
      functions_(inputs.functions),
      options_(inputs.options),
      q_(inputs["q"].sizes),
      scale_(options_.scale ? *options_.scale
                            : 1 / std::sqrt(static_cast<double>(q_[q_.size() - 1]))),
      has_eight_bits_(inputs["q"].dtype == DType::e4m3 ||
                      (options_.eight_bit && inputs["q"].dtype != DType::f32)),
      product_error_(has_eight_bits_                   ? 0x1p-7
                     : inputs["q"].dtype != DType::f32 ? 0x1p-21
                     : options_.tf32                   ? 0x1p-10
                                                       : 0x1p-17),
      mask_(inputs.find("mask")),
      key_mask_(inputs.find("key_mask")),
      bias_(inputs.find("bias")),
      slopes_(inputs.find("alibi_slopes")),
      key_indices_(inputs.find("key_indices")) {
  if (!functions_ && !(options_.functions.mask.empty() && options_.functions.score.empty()))
    functions_ = functions_on_device(inputs);
}

std::int64_t Scorer::heads_of(const HostTensor& matrices) {
  const Dims& sizes = matrices.sizes;
  return element_count(Dims(std::span(sizes.begin() + 2, sizes.end() - 1)));
}

std::int64_t Scorer::distance(const Row& row, std::int64_t key) const {
  const bool top_left = options_.causal == Causal::top_left;
  return key - row.query - options_.diagonal -
         (top_left ? 0 : row.sequence.keys - row.sequence.queries);
}

bool Scorer::is_past_band(std::int64_t ahead) const {
  const std::int64_t right = options_.window.right;
  return (options_.causal != Causal::none && ahead > 0) || (right >= 0 && ahead > right);
}

bool Scorer::is_before_band(std::int64_t ahead) const {
  return options_.window.left >= 0 && -ahead > options_.window.left;
}

bool Scorer::is_within_reach(const Row& row, std::int64_t key) const {
  const auto ahead_of = [&](std::int64_t query) {
    return distance({row.sequence, row.head, query}, key);
  };
  return !is_before_band(ahead_of(0)) && !is_past_band(ahead_of(row.sequence.queries - 1)) &&
         masked_score(row, key) != -HUGE_VAL;
}

bool Scorer::is_visible(const Row& row, std::int64_t key) const {
  if (key_indices_ != nullptr) return stored_row(inputs_, row.sequence, key, row.query) >= 0;
  const std::int64_t ahead = distance(row, key);
  if (is_past_band(ahead) || is_before_band(ahead)) return false;
  return (mask_ == nullptr || mask_->integer(index_in(*mask_, row, key)) != 0) &&
         masked_score(row, key) != -HUGE_VAL;
}

double Scorer::masked_score(const Row& row, std::int64_t key) const {
  if (key_mask_ == nullptr) return 0;
  const std::int64_t j = row.sequence.first_key + key;
  const Dims place = key_mask_->sizes.size() == 3 ? Dims{row.sequence.batch, row.head / q_[3], j}
                                                  : Dims{row.sequence.batch, j};
  if (key_mask_->integer(broadcast_index(*key_mask_, place)) != 0) return 0;
  return options_.masked_score.value_or(-HUGE_VALF);
}

std::vector<Scorer::Listing> Scorer::listings(const Row& row) const {
  const bool has_lists = inputs_.find("mask_block_cnt") != nullptr;
  std::vector listings(row.sequence.keys, has_lists ? Listing::hidden : Listing::partial);
  const std::int64_t batch = row.sequence.batch;
  const std::int64_t width = options_.blocks.key_block;
  for (const auto& [name, listing] :
       {std::pair<std::string, Listing>("full", Listing::full), {"mask", Listing::partial}}) {
    const HostTensor* const counts = inputs_.find(name + "_block_cnt");
    if (counts == nullptr) continue;
    const HostTensor& indices = inputs_[name + "_block_idx"];
    const std::int64_t own = row.query / options_.blocks.query_block;
    for (std::int64_t i = 0; i < counts->integer(broadcast_index(*counts, {batch, row.head, own}));
         ++i) {
      const std::int64_t first =
          indices.integer(broadcast_index(indices, {batch, row.head, own, i})) * width;
      for (std::int64_t key = first; key < std::min(first + width, row.sequence.keys); ++key)
        listings[key] = listing;
    }
  }
  return listings;
}

std::vector<std::pair<std::int64_t, Score>> Scorer::scores(
    const Row& row, const std::function<Expected(std::int64_t)>& product) const {
  const std::vector<Listing> listed = listings(row);
  std::vector<std::pair<std::int64_t, Score>> keys;
  std::vector<FunctionResult> results(row.sequence.keys, {0});
  for (std::int64_t key = 0; key < row.sequence.keys; ++key) {
    if (listed[key] == Listing::hidden || !is_visible(row, key)) continue;
    results[key].score = keys.emplace_back(key, capped(product(key))).second.value;
  }
  if (functions_) functions_(row.sequence.index, row.head, row.query, results);
  std::erase_if(keys, [&](const auto& key) {
    return listed[key.first] == Listing::partial && !results[key.first].is_shown;
  });
  for (auto& [key, score] : keys) {
    if (const FunctionResult& result = results[key]; !options_.functions.score.empty()) {
      const double rounding =
          std::isfinite(result.score) ? 4e-6 * (std::abs(score.value) + std::abs(result.score)) : 0;
      score = {result.score, score.slope * result.slope,
               score.error * std::abs(result.slope) + rounding};
    }
    score = with_addends(row, key, score);
  }
  return keys;
}

Score Scorer::capped(const Expected& product) const {
  Score score{scale_ * product.value, scale_,
              product_error() * std::abs(scale_) * product.allowance};
  if (options_.softcap) {
    const double tangent = std::tanh(score.value / *options_.softcap);
    score.value = *options_.softcap * tangent;
    score.slope *= 1 - tangent * tangent;
    score.error += 4e-6 * std::abs(score.value);
  }
  return score;
}

// With t = tanh(x), the derivatives in x are 1 - t^2 and -2 t (1 - t^2).
ScoreDerivatives Scorer::derivatives(const Expected& product) const {
  const Expected scale = rounded({scale_}, 0x1p-23);
  if (!options_.softcap) return {scale, {}};
  const double rate = scale_ / *options_.softcap;
  const double exact = std::tanh(rate * product.value);
  const Expected t = rounded({exact, product_error() * std::abs(rate) * product.allowance}, 2e-6);
  const Expected first = scale * rounded(Expected{1} - t * t, 0x1p-23);
  return {first, Expected{-2 * rate} * t * first};
}

Score Scorer::with_addends(const Row& row, std::int64_t key, Score score) const {
  if (const double masked = masked_score(row, key); masked != 0) {
    score.value = static_cast<float>(score.value + masked);
    score.error += 0x1p-22 * std::abs(masked);
  }
  double addend = 0;
  if (slopes_ != nullptr) {
    addend -= slopes_->get(index_of_head(*slopes_, q_, row.sequence, row.head)) *
              std::abs(static_cast<double>(distance(row, key)));
  }
  if (bias_ != nullptr) addend += bias_->get(index_in(*bias_, row, key));
  // A large finite bias absorbs the product, as it does in float32.
  if (addend != 0) score.value = static_cast<float>(score.value + addend);
  score.error += std::isfinite(addend) ? 0x1p-22 * std::abs(addend) : 0;
  return score;
}

std::int64_t Scorer::index_in(const HostTensor& tensor, const Row& row, std::int64_t key) const {
  const std::int64_t batch = row.sequence.batch;
  const std::int64_t i = row.sequence.first_query + row.query;
  const std::int64_t j = row.sequence.first_key + key;
  if (q_.size() == 5)
    return broadcast_index(tensor, {batch, row.head / q_[3], row.head % q_[3], i, j});
  return broadcast_index(tensor, q_.size() == 3 ? Dims{batch, i, j} : Dims{batch, row.head, i, j});
}

}  // namespace attnjit::reference
