#include "runtime/reference/reference.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "runtime/reference/operands.hpp"
#include "runtime/reference/tangent_reference.hpp"

namespace attnjit::reference {
namespace {

class Reference {
 public:
  Reference(const Inputs& inputs, const Tensors& outputs, Operands& operands, Tally& tally)
      : inputs_(inputs), call_(operands), tally_(tally), out_(outputs.at("out")) {}

  void add_query(const Row& row, const Softmax& softmax) {
    std::vector<Expected> out(call_.v.columns);
    for (const VisibleKey& key : softmax.keys) {
      add_row(out.data(), {key.weight, softmax.relative * key.weight + softmax.floor}, key.kept,
              call_.v.row(key.v_start));
    }
    if (call_.scorer.has_eight_bits()) add_underflow_of_values(out, softmax);
    tally_.set("lse", call_.lse_index(row), {softmax.lse});
    tally_.set("out", out_.start(row), out);
    if (inputs_.has_backward()) add_gradients(row, softmax, out);
  }

 private:
  // In e4m3, a value far below the largest of its block is lost.
  void add_underflow_of_values(std::vector<Expected>& out, const Softmax& softmax) {
    double largest = 0;
    for (const VisibleKey& key : softmax.keys) {
      for (const double value : call_.v.row(key.v_start))
        largest = std::max(largest, std::abs(key.kept * value));
    }
    for (Expected& column : out) column.allowance += 0x1p-13 * largest;
  }

  void add_gradients(const Row& row, const Softmax& softmax, const std::vector<Expected>& out) {
    const Vector& grad_out = call_.grad_out->row(out_.start(row));
    const Vector& query = call_.q.row(call_.q.start(row));
    const double floor = underflow_of(call_.dtype);

    // Kernels take the mean of the weights' gradients from the rounded output.
    Expected mean;
    for (Index c = 0; c < call_.v.columns && !softmax.keys.empty(); ++c) {
      mean.add({out[c].value, epsilon_of(call_.dtype) / 2 * std::abs(out[c].value) + floor},
               grad_out[c]);
    }
    std::vector<Expected> weight_gradients;
    for (const VisibleKey& key : softmax.keys) {
      const Expected product = dot(grad_out, call_.v.row(key.v_start));
      weight_gradients.push_back({key.kept * product.value,
                                  key.kept * 2 * call_.scorer.product_error() * product.allowance});
      mean.allowance +=
          (softmax.relative * key.weight + softmax.floor) * std::abs(weight_gradients.back().value);
    }
    if (const HostTensor* const grad_lse = inputs_.find("grad_lse");
        grad_lse && softmax.lse.value != -HUGE_VAL) {
      const double own = grad_lse->get(call_.lse_index(row));
      mean.value -= own;
      // The score gradients add up to it, and the correction adds half of their rounding here.
      if (!call_.common_part_of(row, call_.k).empty())
        mean.allowance += epsilon_of(call_.dtype) / 4 * std::abs(own);
    }

    std::vector<Expected> grad_q(call_.q.columns);
    double residue = 0;  // its largest size
    for (std::size_t i = 0; i < softmax.keys.size(); ++i) {
      const VisibleKey& key = softmax.keys[i];
      const double value = key.weight * (weight_gradients[i].value - mean.value);
      const Expected gradient{value,
                              softmax.relative * std::abs(value) +
                                  key.weight * (weight_gradients[i].allowance + mean.allowance)};
      const Expected rounded{value * key.score.slope,
                             gradient.allowance * std::abs(key.score.slope) +
                                 (floor + 4e-6 * std::abs(value)) * call_.scorer.scale_magnitude()};
      add_row(grad_q.data(), rounded, 1, call_.k.row(key.k_start));
      residue += rounded.allowance;
      add_row(tally_.sum_at("grad_k", key.k_start), rounded, 1, query);
      add_row(tally_.sum_at("grad_v", key.v_start),
              {key.weight, softmax.relative * key.weight + floor}, key.kept, grad_out);
      if (tally_.has_sums("grad_bias")) {
        tally_.sum_at("grad_bias", call_.scorer.index_in(inputs_["bias"], row, key.key))
            ->add(gradient, 1);
      }
    }
    // The correction of dQ makes a row better as a whole, but not each of its elements.
    add_row(grad_q.data(), {0, residue}, 1, call_.common_part_of(row, call_.k));
    // A bias that all keys share gets the LSE's gradient less the sink's, and so the sink's error.
    if (tally_.has_sums("grad_bias") && softmax.sink_weight > 0) {
      const HostTensor& bias = inputs_["bias"];
      const double rounding = 0x1p-21 * (1 + std::abs(softmax.lse.value)) * std::abs(mean.value);
      if (bias.sizes.size() == 0 || *(bias.sizes.end() - 1) == 1) {
        tally_.sum_at("grad_bias", call_.scorer.index_in(bias, row, 0))
            ->add({0, mean.allowance + rounding}, softmax.sink_weight);
      }
    }
    if (Expected* const sink = tally_.sum_at("grad_sinks", row.head)) {
      sink->add({mean.value, mean.allowance + softmax.relative * std::abs(mean.value)},
                -softmax.sink_weight);
    }
    tally_.set("grad_q", call_.q.start(row), grad_q);
  }

  const Inputs& inputs_;
  Operands& call_;
  Tally& tally_;
  Matrices out_;
};

}  // namespace

const HostTensor* Inputs::find(const std::string& name) const {
  const auto found = tensors.find(name);
  return found != tensors.end() ? &found->second : nullptr;
}

bool Inputs::has_tangents() const {
  return std::any_of(tensors.begin(), tensors.end(),
                     [](const auto& named) { return named.first.starts_with("tangent_"); });
}

Expectations expect(const Inputs& inputs, const Tensors& outputs, std::int64_t most_rows) {
  const Index step =
      outputs.at("lse").count() / most_rows | 1;  // odd, to vary the place within a tile
  Operands operands(inputs, outputs);
  Tally tally(outputs, step == 1);
  Reference reference(inputs, outputs, operands, tally);
  std::optional<TangentReference> tangents;
  if (inputs.has_tangents()) tangents.emplace(inputs, outputs, operands, tally);
  Index skipped = 0;
  for (const Sequence& sequence : sequences_of(inputs)) {
    const Index rows = Scorer::heads_of(inputs["q"]) * sequence.queries;
    Index index = rows - 1 - skipped;
    for (; index >= 0; index -= step) {
      const Row row{sequence, index / sequence.queries, index % sequence.queries};
      const Softmax softmax = operands.softmax_of(row);
      reference.add_query(row, softmax);
      if (tangents) tangents->add_query(row, softmax);
    }
    skipped = -1 - index;
  }
  return tally.finish();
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
    if (name == "tangent_out") result.tangent_error = judge.relative_error();
    if (name == "tangent_grad_q" || name == "tangent_grad_k" || name == "tangent_grad_v")
      result.tangent_gradient_error =
          std::max(result.tangent_gradient_error, judge.relative_error());
  }
  return result;
}

}  // namespace attnjit::reference
