#include "runtime/reference/reference.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <vector>

#include "runtime/reference/scores.hpp"

namespace attnjit::reference {
namespace {

using Index = std::int64_t;
using Vector = std::vector<double>;

// The rows of q, k, v or their like, converted as they are first needed.
class Matrices {
 public:
  explicit Matrices(const HostTensor& tensor) : Matrices(tensor, tensor.dtype) {}

  // Its elements are rounded to this type, as kernels round a grad_out in f32.
  Matrices(const HostTensor& tensor, DType rounded)
      : heads(Scorer::heads_of(tensor)),
        columns(tensor.sizes[tensor.sizes.size() - 1]),
        tensor_(tensor),
        rounded_(rounded) {}

  // As many of the tensor's first columns as `like` has. Rows start where they would in that.
  Matrices(const HostTensor& tensor, const HostTensor& like)
      : heads(Scorer::heads_of(tensor)),
        columns(like.sizes[like.sizes.size() - 1]),
        tensor_(tensor),
        rounded_(tensor.dtype) {}

  const Index heads;
  const Index columns;

  [[nodiscard]] Index start(Index batch, Index row, Index head) const {
    return ((batch * tensor_.sizes[1] + row) * heads + head) * columns;
  }

  const Vector& row(Index start) {
    Vector& values = rows_[start];
    const Index width = tensor_.sizes[tensor_.sizes.size() - 1];
    for (Index c = std::ssize(values); c < columns; ++c)
      values.push_back(element(start / columns * width + c));
    return values;
  }

 private:
  [[nodiscard]] float element(Index index) const {
    if (rounded_ == tensor_.dtype) return tensor_.get(index);
    std::array<char, sizeof(float)> bytes{};
    set_element(rounded_, bytes.data(), tensor_.get(index));
    return element_value(rounded_, bytes.data());
  }

  const HostTensor& tensor_;
  DType rounded_;
  std::map<Index, Vector> rows_;
};

// The value is the dot product; the allowance, the sum of its terms' magnitudes.
Expected dot(const Vector& a, const Vector& b) {
  Expected sum;
  for (std::size_t c = 0; c < a.size(); ++c) sum.add({a[c], std::abs(a[c])}, b[c]);
  return sum;
}

struct VisibleKey {
  Index key;
  Index k_start;
  Index v_start;
  Score score;
  double kept;  // dropout's factor, and that of quantised values
  double weight = 0;
};

struct Softmax {
  std::vector<VisibleKey> keys;
  Expected lse{-HUGE_VAL, 0};
  double sink_weight = 0;
  double relative = 0;  // the error of a weight times a value, after the result is rounded too
  double floor = 0;     // where a weight underflows
};

class Reference {
 public:
  Reference(const Inputs& inputs, const Tensors& outputs, bool every_row)
      : inputs_(inputs),
        outputs_(outputs),
        scorer_(inputs),
        dtype_(inputs["q"].dtype == DType::e4m3 ? DType::bf16 : inputs["q"].dtype),
        q_(inputs["q"]),
        k_(inputs["k"]),
        v_(inputs[inputs.values_in_keys ? "k" : "v"], inputs["v"]),
        out_(outputs.at("out")) {
    if (const HostTensor* const grad_out = inputs.find("grad_out"))
      grad_out_.emplace(*grad_out, dtype_);
    for (const char* const name : {"grad_k", "grad_v", "grad_bias", "grad_sinks"}) {
      if (every_row && outputs.contains(name)) sums_[name].resize(outputs.at(name).count());
    }
  }

  void add_query(const Row& row) {
    const Softmax softmax = softmax_of(row);
    std::vector<Expected> out(v_.columns);
    for (const VisibleKey& key : softmax.keys) {
      add_row(out.data(), {key.weight, softmax.relative * key.weight + softmax.floor}, key.kept,
              v_.row(key.v_start));
    }
    if (scorer_.has_eight_bits()) add_underflow_of_values(out, softmax);
    expectations_["lse"].emplace_back(lse_index(row), softmax.lse);
    for (Index c = 0; c < v_.columns; ++c)
      expectations_["out"].emplace_back(query_start(out_, row) + c, out[c]);
    if (grad_out_) add_gradients(row, softmax, out);
  }

  Expectations finish() {
    for (const auto& [name, sums] : sums_) {
      for (Index i = 0; i < std::ssize(sums); ++i) expectations_[name].emplace_back(i, sums[i]);
    }
    return std::move(expectations_);
  }

 private:
  static Index query_start(const Matrices& matrices, const Row& row) {
    return matrices.start(row.sequence.batch, row.sequence.first_query + row.query, row.head);
  }

  [[nodiscard]] Index lse_index(const Row& row) const {
    return (row.sequence.batch * q_.heads + row.head) * inputs_["q"].sizes[1] +
           row.sequence.first_query + row.query;
  }

  static void add_row(Expected* sums, const Expected& term, double factor, const Vector& values) {
    for (std::size_t c = 0; c < values.size() && sums != nullptr; ++c)
      sums[c].add(term, factor * values[c]);
  }

  // In e4m3, a value far below the largest of its block is lost.
  void add_underflow_of_values(std::vector<Expected>& out, const Softmax& softmax) {
    double largest = 0;
    for (const VisibleKey& key : softmax.keys) {
      for (const double value : v_.row(key.v_start))
        largest = std::max(largest, std::abs(key.kept * value));
    }
    for (Expected& column : out) column.allowance += 0x1p-13 * largest;
  }

  // Null if that sum is not wanted.
  Expected* sum_at(const char* name, Index index) {
    const auto found = sums_.find(name);
    return found != sums_.end() ? &found->second[index] : nullptr;
  }

  [[nodiscard]] double dropout_factor(const Row& row, Index key) const {
    const double rate = std::round(inputs_.options.dropout.rate * 0x1p15) / 0x1p15;
    if (rate == 0) return 1;
    const HostTensor& keep = outputs_.at("keep");
    return keep.integer(scorer_.index_in(keep, row, key)) != 0 ? 1 / (1 - rate) : 0;
  }

  double longest_key(const Sequence& sequence, Index key_head) {
    const auto [place, is_new] = longest_keys_.try_emplace({sequence.index, key_head});
    for (Index key = 0; is_new && key < sequence.keys; ++key) {
      const Index slot = stored_row(inputs_, sequence, key);
      if (slot < 0 || slot >= inputs_["k"].sizes[0] * inputs_["k"].sizes[1]) continue;
      const Vector& own = k_.row(k_.start(0, slot, key_head));
      place->second =
          std::fmax(place->second, std::sqrt(dot(own, own).value) *
                                       std::abs(scale_of(inputs_, "k", sequence, slot, key_head)));
    }
    return place->second;
  }

  std::vector<VisibleKey> visible_keys(const Row& row) {
    const Sequence& sequence = row.sequence;
    const Index key_head = row.head / (q_.heads / k_.heads);
    const Vector& query = q_.row(query_start(q_, row));
    const double query_length = std::sqrt(dot(query, query).value);
    const double query_scale = scale_of(
        inputs_, "q", sequence,
        sequence.batch * inputs_["q"].sizes[1] + sequence.first_query + row.query, row.head);
    std::vector<VisibleKey> keys;
    const Index slots = inputs_["k"].sizes[0] * inputs_["k"].sizes[1];
    const auto slot_of = [&](Index key) { return stored_row(inputs_, sequence, key, row.query); };
    const auto product = [&](Index key) -> Expected {
      const Index slot = slot_of(key);
      if (slot >= slots) return {NAN, 0};
      Expected scaled;
      scaled.add(dot(query, k_.row(k_.start(0, slot, key_head))),
                 query_scale * scale_of(inputs_, "k", sequence, slot, key_head));
      // In int8, an element's rounding goes by its whole row, and a key's by its neighbours too.
      if (scorer_.has_eight_bits())
        scaled.allowance = std::abs(query_scale) * query_length * longest_key(sequence, key_head);
      return scaled;
    };
    for (const auto& [key, score] : scorer_.scores(row, product)) {
      const Index slot = std::min(slot_of(key), slots - 1);
      const double value_scale = scale_of(inputs_, "v", sequence, slot, key_head);
      keys.push_back({key, k_.start(0, slot, key_head), v_.start(0, slot, key_head), score,
                      value_scale * dropout_factor(row, key)});
    }
    return keys;
  }

  Softmax softmax_of(const Row& row) {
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
    const double exponential = dtype_ == DType::f32 ? 2e-5 : 2e-4;
    softmax.lse = {peak + std::log(sum), exponential + score_error};
    softmax.sink_weight = std::exp(sink - peak) / sum;
    softmax.relative = epsilon_of(dtype_) + scorer_.product_error() + exponential +
                       std::min(2 * score_error, inputs_.options.tf32 ? 1 : 0.01);
    // bf16 weights are held up to 2^-31 low, so they underflow sooner than the type does.
    softmax.floor = (dtype_ == DType::f16 ? underflow_of(dtype_) : 0x1p-95) / sum;
    if (scorer_.has_eight_bits()) {
      // A weight and a value are each rounded to four bits.
      softmax.relative += 0x1p-3 + std::expm1(2 * score_error);
      softmax.floor += 0x1p-18 / sum;
    }
    return softmax;
  }

  // Empty unless kernels might correct dQ for one.
  const Vector& common_part_of(const Row& row) {
    const Index key_head = row.head / (q_.heads / k_.heads);
    const auto [place, is_new] = common_parts_.try_emplace({row.sequence.index, key_head});
    if (!is_new || dtype_ == DType::f32) return place->second;
    double count = 0;
    Vector mean(k_.columns);
    double square = 0;
    for (Index key = 0; key < row.sequence.keys; ++key) {
      if (!scorer_.is_within_reach(row, key)) continue;
      const Vector& values = k_.row(k_.start(0, stored_row(inputs_, row.sequence, key), key_head));
      ++count;
      for (Index c = 0; c < k_.columns; ++c) mean[c] += (values[c] - mean[c]) / count;
      square += (dot(values, values).value - square) / count;
    }
    if (3 * dot(mean, mean).value > square) place->second = mean;
    return place->second;
  }

  void add_gradients(const Row& row, const Softmax& softmax, const std::vector<Expected>& out) {
    const Vector& grad_out = grad_out_->row(query_start(*grad_out_, row));
    const Vector& query = q_.row(query_start(q_, row));
    const double floor = underflow_of(dtype_);

    // Kernels take the mean of the weights' gradients from the rounded output.
    Expected mean;
    for (Index c = 0; c < v_.columns && !softmax.keys.empty(); ++c) {
      mean.add({out[c].value, epsilon_of(dtype_) / 2 * std::abs(out[c].value) + floor},
               grad_out[c]);
    }
    std::vector<Expected> weight_gradients;
    for (const VisibleKey& key : softmax.keys) {
      const Expected product = dot(grad_out, v_.row(key.v_start));
      weight_gradients.push_back(
          {key.kept * product.value, key.kept * 2 * scorer_.product_error() * product.allowance});
      mean.allowance +=
          (softmax.relative * key.weight + softmax.floor) * std::abs(weight_gradients.back().value);
    }
    if (const HostTensor* const grad_lse = inputs_.find("grad_lse");
        grad_lse && softmax.lse.value != -HUGE_VAL) {
      const double own = grad_lse->get(lse_index(row));
      mean.value -= own;
      // The score gradients add up to it, and the correction adds half of their rounding here.
      if (!common_part_of(row).empty()) mean.allowance += epsilon_of(dtype_) / 4 * std::abs(own);
    }

    std::vector<Expected> grad_q(q_.columns);
    double residue = 0;  // its largest size
    for (std::size_t i = 0; i < softmax.keys.size(); ++i) {
      const VisibleKey& key = softmax.keys[i];
      const double value = key.weight * (weight_gradients[i].value - mean.value);
      const Expected gradient{value,
                              softmax.relative * std::abs(value) +
                                  key.weight * (weight_gradients[i].allowance + mean.allowance)};
      const Expected rounded{value * key.score.slope,
                             gradient.allowance * std::abs(key.score.slope) +
                                 (floor + 4e-6 * std::abs(value)) * scorer_.scale_magnitude()};
      add_row(grad_q.data(), rounded, 1, k_.row(key.k_start));
      residue += rounded.allowance;
      add_row(sum_at("grad_k", key.k_start), rounded, 1, query);
      add_row(sum_at("grad_v", key.v_start), {key.weight, softmax.relative * key.weight + floor},
              key.kept, grad_out);
      if (sums_.contains("grad_bias")) {
        sum_at("grad_bias", scorer_.index_in(inputs_["bias"], row, key.key))->add(gradient, 1);
      }
    }
    // The correction of dQ makes a row better as a whole, but not each of its elements.
    add_row(grad_q.data(), {0, residue}, 1, common_part_of(row));
    // A bias that all keys share gets the LSE's gradient less the sink's, and so the sink's error.
    if (sums_.contains("grad_bias") && softmax.sink_weight > 0) {
      const HostTensor& bias = inputs_["bias"];
      const double rounding = 0x1p-21 * (1 + std::abs(softmax.lse.value)) * std::abs(mean.value);
      if (bias.sizes.size() == 0 || *(bias.sizes.end() - 1) == 1) {
        sum_at("grad_bias", scorer_.index_in(bias, row, 0))
            ->add({0, mean.allowance + rounding}, softmax.sink_weight);
      }
    }
    if (Expected* const sink = sum_at("grad_sinks", row.head)) {
      sink->add({mean.value, mean.allowance + softmax.relative * std::abs(mean.value)},
                -softmax.sink_weight);
    }
    for (Index c = 0; c < q_.columns && outputs_.contains("grad_q"); ++c) {
      expectations_["grad_q"].emplace_back(query_start(q_, row) + c, grad_q[c]);
    }
  }

  const Inputs& inputs_;
  const Tensors& outputs_;
  Scorer scorer_;
  DType dtype_;
  Matrices q_, k_, v_, out_;
  std::optional<Matrices> grad_out_;
  Expectations expectations_;
  std::map<std::pair<Index, Index>, Vector> common_parts_;  // by sequence and key head
  std::map<std::pair<Index, Index>, double> longest_keys_;  // likewise
  // The gradients that many rows add to.
  std::map<std::string, std::vector<Expected>, std::less<>> sums_;
};

}  // namespace

const HostTensor* Inputs::find(const std::string& name) const {
  const auto found = tensors.find(name);
  return found != tensors.end() ? &found->second : nullptr;
}

Expectations expect(const Inputs& inputs, const Tensors& outputs, std::int64_t most_rows) {
  const Index step =
      outputs.at("lse").count() / most_rows | 1;  // odd, to vary the place within a tile
  Reference reference(inputs, outputs, step == 1);
  Index skipped = 0;
  for (const Sequence& sequence : sequences_of(inputs)) {
    const Index rows = Scorer::heads_of(inputs["q"]) * sequence.queries;
    Index index = rows - 1 - skipped;
    for (; index >= 0; index -= step)
      reference.add_query({sequence, index / sequence.queries, index % sequence.queries});
    skipped = -1 - index;
  }
  return reference.finish();
}

Comparison compare(const Expectations& expectations, const Tensors& outputs) {
  Comparison result;
  for (const auto& [name, elements] : expectations) {
    Judge judge(name, outputs.at(name));
    for (const auto& [index, expected] : elements) judge.check(index, expected);
    // The other outputs follow from this one.
    if (result.fault.empty() || (name == "out" && !judge.fault().empty()))
      result.fault = judge.fault();
    if (name == "out") result.relative_error = judge.relative_error();
    if (name == "grad_q" || name == "grad_k" || name == "grad_v")
      result.gradient_error = std::max(result.gradient_error, judge.relative_error());
  }
  return result;
}

}  // namespace attnjit::reference
