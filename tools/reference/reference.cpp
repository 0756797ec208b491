#include "tools/reference/reference.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <vector>

namespace attnjit::reference {
namespace {

struct RowIndex {
  std::int64_t batch, head, query;
};

// An exact value, and the most that rounding in a correct kernel can move it.
struct Expected {
  double value = 0;
  double allowance = 0;

  [[nodiscard]] bool admits(double found) const {
    if (std::isfinite(value)) return std::abs(found - value) <= allowance;
    return found == value || (std::isnan(found) && std::isnan(value));
  }
};

struct ExpectedRow {
  std::vector<Expected> out;
  Expected lse{-HUGE_VAL, 0};
};

std::int64_t row_start(const HostTensor& tensor, std::int64_t batch, std::int64_t row,
                       std::int64_t head) {
  return ((batch * tensor.sizes[1] + row) * tensor.sizes[2] + head) * tensor.sizes[3];
}

std::int64_t visible_keys(const Inputs& inputs, std::int64_t query) {
  const std::int64_t keys = inputs.k.sizes[1];
  if (inputs.causal == Causal::none) return keys;
  const std::int64_t shift = inputs.causal == Causal::bottom_right ? keys - inputs.q.sizes[1] : 0;
  return std::clamp<std::int64_t>(query + shift + 1, 0, keys);
}

ExpectedRow expected_row(const Inputs& inputs, RowIndex at) {
  const auto& [q, k, v, causal, given_scale] = inputs;
  const std::int64_t key_head = at.head / (q.sizes[2] / k.sizes[2]);
  const double scale = given_scale ? *given_scale : 1 / std::sqrt(static_cast<double>(q.sizes[3]));
  ExpectedRow row{std::vector<Expected>(v.sizes[3])};

  std::vector<double> scores(visible_keys(inputs, at.query));
  if (scores.empty()) return row;
  double score_error = 0;  // of a float32 dot product
  for (std::int64_t j = 0; j < std::ssize(scores); ++j) {
    double magnitude = 0;
    for (std::int64_t c = 0; c < q.sizes[3]; ++c) {
      const double term = scale * q.get(row_start(q, at.batch, at.query, at.head) + c) *
                          k.get(row_start(k, at.batch, j, key_head) + c);
      scores[j] += term;
      magnitude += std::abs(term);
    }
    score_error = std::max(score_error, 0x1p-21 * magnitude);
  }

  const double peak = *std::max_element(scores.begin(), scores.end());
  double sum = 0;
  for (const double score : scores) sum += std::exp(score - peak);
  row.lse = {peak + std::log(sum), 2e-4 + score_error};

  // Weights and the result are each rounded to the type once, with a floor where it underflows.
  const bool half = q.dtype == DType::f16;
  const double relative = (half ? 0x1p-10 : 0x1p-7) + 2e-4 + std::min(2 * score_error, 0.01);
  const double floor = half ? 0x1p-25 : 0x1p-100;
  for (std::int64_t j = 0; j < std::ssize(scores); ++j) {
    const double weight = std::exp(scores[j] - peak) / sum;
    for (std::int64_t c = 0; c < v.sizes[3]; ++c) {
      const double value = v.get(row_start(v, at.batch, j, key_head) + c);
      row.out[c].value += weight * value;
      row.out[c].allowance += (relative * weight + floor / sum) * std::abs(value) + floor * weight;
    }
  }
  return row;
}

}  // namespace

Outputs Outputs::unwritten(const Inputs& inputs) {
  const Dims& q = inputs.q.sizes;
  return {HostTensor::unwritten(inputs.q.dtype, {q[0], q[1], q[2], inputs.v.sizes[3]}),
          HostTensor::unwritten(DType::f32, {q[0], q[2], q[1]})};
}

Comparison compare(const Inputs& inputs, const Outputs& outputs, std::int64_t most_rows) {
  const std::int64_t queries = inputs.q.sizes[1];
  const std::int64_t heads = inputs.q.sizes[2];
  const std::int64_t rows = outputs.lse.count();
  const std::int64_t step = rows / most_rows | 1;  // odd, to vary the place within a tile

  Comparison result;
  double error_squares = 0;
  double value_squares = 0;
  for (std::int64_t index = rows - 1; index >= 0; index -= step) {
    const RowIndex at{index / queries / heads, index / queries % heads, index % queries};
    const auto check = [&](const Expected& expected, double found, std::int64_t column) {
      if (!result.fault.empty() || expected.admits(found)) return;
      result.fault = fmt::format("{} of batch {}, head {}, query {} is {:.7g}, expected {:.7g}",
                                 column < 0 ? "the LSE" : fmt::format("column {}", column),
                                 at.batch, at.head, at.query, found, expected.value);
    };
    const ExpectedRow row = expected_row(inputs, at);
    check(row.lse, outputs.lse.get(index), -1);
    for (std::int64_t c = 0; c < std::ssize(row.out); ++c) {
      const double found = outputs.out.get(row_start(outputs.out, at.batch, at.query, at.head) + c);
      check(row.out[c], found, c);
      if (!std::isfinite(row.out[c].value)) continue;
      error_squares += std::pow(found - row.out[c].value, 2);
      value_squares += std::pow(row.out[c].value, 2);
    }
  }
  result.relative_error = std::sqrt(error_squares / (value_squares > 0 ? value_squares : 1));
  return result;
}

}  // namespace attnjit::reference
