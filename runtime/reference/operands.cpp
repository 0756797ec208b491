#include "runtime/reference/operands.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace attnjit::reference {

const Vector& Matrices::row(Index start) {
  Vector& values = rows_[start];
  const Index width = tensor_.sizes[tensor_.sizes.size() - 1];
  for (Index c = std::ssize(values); c < columns; ++c)
    values.push_back(element(start / columns * width + c));
  return values;
}

float Matrices::element(Index index) const {
  if (rounded_ == tensor_.dtype) return tensor_.get(index);
  std::array<char, sizeof(float)> bytes{};
  set_element(rounded_, bytes.data(), tensor_.get(index));
  return element_value(rounded_, bytes.data());
}

Expected dot(const Vector& a, const Vector& b) {
  Expected sum;
  for (std::size_t c = 0; c < a.size(); ++c) sum.add({a[c], std::abs(a[c])}, b[c]);
  return sum;
}

void add_row(Expected* sums, const Expected& term, double factor, const Vector& values) {
  for (std::size_t c = 0; c < values.size() && sums != nullptr; ++c)
    sums[c].add(term, factor * values[c]);
}

Operands::Operands(const Inputs& inputs, const Tensors& outputs)
    : scorer(inputs),
      dtype(inputs["q"].dtype == DType::e4m3 ? DType::bf16 : inputs["q"].dtype),
      q(inputs["q"]),
      k(inputs["k"]),
      v(inputs[inputs.values_in_keys ? "k" : "v"], inputs["v"]),
      inputs_(inputs),
      outputs_(outputs) {
  if (const HostTensor* const given = inputs.find("grad_out")) grad_out.emplace(*given, dtype);
}

Index Operands::lse_index(const Row& row) const {
  return (row.sequence.batch * q.heads + row.head) * inputs_["q"].sizes[1] +
         row.sequence.first_query + row.query;
}

double Operands::dropout_factor(const Row& row, Index key) const {
  const double rate = std::round(inputs_.options.dropout.rate * 0x1p15) / 0x1p15;
  if (rate == 0) return 1;
  const HostTensor& keep = outputs_.at("keep");
  return keep.integer(scorer.index_in(keep, row, key)) != 0 ? 1 / (1 - rate) : 0;
}

double Operands::longest_key(const Sequence& sequence, Index key_head) {
  const auto [place, is_new] = longest_keys_.try_emplace({sequence.index, key_head});
  for (Index key = 0; is_new && key < sequence.keys; ++key) {
    const Index slot = stored_row(inputs_, sequence, key);
    if (slot < 0 || slot >= inputs_["k"].sizes[0] * inputs_["k"].sizes[1]) continue;
    const Vector& own = k.row(k.start(0, slot, key_head));
    place->second =
        std::fmax(place->second, std::sqrt(dot(own, own).value) *
                                     std::abs(scale_of(inputs_, "k", sequence, slot, key_head)));
  }
  return place->second;
}

std::vector<VisibleKey> Operands::visible_keys(const Row& row) {
  const Sequence& sequence = row.sequence;
  const Index key_head = row.head / (q.heads / k.heads);
  const Vector& query = q.row(q.start(row));
  const double query_length = std::sqrt(dot(query, query).value);
  const double query_scale =
      scale_of(inputs_, "q", sequence,
               sequence.batch * inputs_["q"].sizes[1] + sequence.first_query + row.query, row.head);
  std::vector<VisibleKey> keys;
  const Index slots = inputs_["k"].sizes[0] * inputs_["k"].sizes[1];
  const auto slot_of = [&](Index key) { return stored_row(inputs_, sequence, key, row.query); };
  const auto product = [&](Index key) -> Expected {
    const Index slot = slot_of(key);
    if (slot >= slots) return {NAN, 0};
    Expected scaled;
    scaled.add(dot(query, k.row(k.start(0, slot, key_head))),
               query_scale * scale_of(inputs_, "k", sequence, slot, key_head));
    // In int8, an element's rounding goes by its whole row, and a key's by its neighbours too.
    if (scorer.has_eight_bits())
      scaled.allowance = std::abs(query_scale) * query_length * longest_key(sequence, key_head);
    return scaled;
  };
  for (const auto& [key, score] : scorer.scores(row, product)) {
    const Index slot = std::min(slot_of(key), slots - 1);
    const double value_scale = scale_of(inputs_, "v", sequence, slot, key_head);
    keys.push_back({key, k.start(0, slot, key_head), v.start(0, slot, key_head), score,
                    value_scale * dropout_factor(row, key)});
  }
  return keys;
}

Softmax Operands::softmax_of(const Row& row) {
  Softmax softmax{visible_keys(row)};
  const HostTensor* const sinks = inputs_.find("sinks");
  const double sink =
      sinks != nullptr && row.sequence.index >= 0 ? sinks->get(row.head) : -HUGE_VAL;
  double peak = sink;
  for (const VisibleKey& key : softmax.keys) {
    if (!std::isnan(peak) && !(key.score.value <= peak)) peak = key.score.value;
  }
  if (peak == -HUGE_VAL) return {};

  double sum = std::exp(sink - peak);
  double score_error = std::isfinite(sink) ? 0x1p-22 * std::abs(sink) : 0;
  for (const VisibleKey& key : softmax.keys) {
    sum += std::exp(key.score.value - peak);
    if (key.score.value + key.score.error > peak - 100)
      score_error = std::max(score_error, key.score.error);
  }
  for (VisibleKey& key : softmax.keys) key.weight = std::exp(key.score.value - peak) / sum;
  // A 16-bit schedule may take its exponentials from a polynomial.
  const double exponential = dtype == DType::f32 ? 2e-5 : 2e-4;
  softmax.lse = {peak + std::log(sum), exponential + score_error};
  softmax.sink_weight = std::exp(sink - peak) / sum;
  softmax.weight_error = exponential + std::min(2 * score_error, inputs_.options.tf32 ? 1 : 0.01);
  softmax.relative = epsilon_of(dtype) + scorer.product_error() + softmax.weight_error;
  // bf16 weights are held up to 2^-31 low, so they underflow sooner than the type does.
  softmax.floor = (dtype == DType::f16 ? underflow_of(dtype) : 0x1p-95) / sum;
  if (scorer.has_eight_bits()) {
    // A weight and a value are each rounded to four bits.
    softmax.relative += 0x1p-3 + std::expm1(2 * score_error);
    softmax.floor += 0x1p-18 / sum;
  }
  return softmax;
}

const Vector& Operands::common_part_of(const Row& row, Matrices& keys) {
  const Index key_head = row.head / (q.heads / k.heads);
  const auto [place, is_new] = common_parts_.try_emplace({row.sequence.index, key_head, &keys});
  if (!is_new || dtype == DType::f32) return place->second;
  double count = 0;
  Vector mean(k.columns);
  Vector largest(k.columns);
  double square = 0;
  for (Index key = 0; key < row.sequence.keys; ++key) {
    if (!scorer.is_within_reach(row, key)) continue;
    const Vector& values = keys.row(k.start(0, stored_row(inputs_, row.sequence, key), key_head));
    ++count;
    for (Index c = 0; c < k.columns; ++c) {
      mean[c] += (values[c] - mean[c]) / count;
      largest[c] = std::max(largest[c], std::abs(values[c]));
    }
    square += (dot(values, values).value - square) / count;
  }
  // Kernels take the mean of so many keys. With fewer they repeat some, unevenly beside a mask.
  constexpr double kSample = 32;
  if (3 * dot(mean, mean).value > square) place->second = count < kSample ? largest : mean;
  return place->second;
}

}  // namespace attnjit::reference
