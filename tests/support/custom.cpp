#include "tests/support/custom.hpp"

#include <algorithm>
#include <random>

#include "runtime/call/shape.hpp"

namespace attnjit::testing {
namespace {

void add_twin(reference::Inputs& inputs,
              const std::function<void(Position, reference::FunctionResult&)>& twin) {
  inputs.functions = [twin, earlier = inputs.functions](auto b, auto h, auto query, auto keys) {
    if (earlier) earlier(b, h, query, keys);
    for (std::int64_t key = 0; key < std::ssize(keys); ++key) twin({b, h, query, key}, keys[key]);
  };
}

}  // namespace

void add_lists(reference::Inputs& inputs, std::int64_t batch, std::int64_t heads,
               const BlockChoice& choose) {
  const std::int64_t rows =
      runtime::divide_up(inputs["q"].sizes[1], inputs.options.blocks.query_block);
  const std::int64_t columns =
      runtime::divide_up(inputs["k"].sizes[1], inputs.options.blocks.key_block);
  std::map<Listed, std::vector<std::vector<std::int64_t>>> lists;
  for (const Listed kind : {Listed::no, Listed::partial, Listed::full})
    lists[kind].resize(batch * heads * rows);
  for (std::int64_t i = 0; i < batch * heads * rows; ++i) {
    for (std::int64_t column = 0; column < columns; ++column)
      lists[choose(i / rows / heads, i / rows % heads, i % rows, column)][i].push_back(column);
  }
  std::minstd_rand engine(rows);
  for (const auto& [kind, name] :
       {std::pair<Listed, std::string>(Listed::partial, "mask"), {Listed::full, "full"}}) {
    std::vector<std::int64_t> counts;
    for (const auto& row : lists[kind]) counts.push_back(std::ssize(row));
    const std::int64_t width = *std::max_element(counts.begin(), counts.end());
    std::vector<std::int64_t> indices;
    for (std::vector<std::int64_t>& row : lists[kind]) {
      std::shuffle(row.begin(), row.end(), engine);
      row.resize(width, -7);
      indices.insert(indices.end(), row.begin(), row.end());
    }
    inputs[name + "_block_cnt"] = HostTensor::of_integers(DType::i32, {batch, heads, rows}, counts);
    inputs[name + "_block_idx"] =
        HostTensor::of_integers(DType::i32, {batch, heads, rows, width}, indices);
  }
}

void add_mask(reference::Inputs& inputs, const std::string& text,
              const std::function<bool(Position)>& twin) {
  inputs.options.functions.mask = text;
  add_twin(inputs,
           [twin](Position at, reference::FunctionResult& result) { result.is_shown = twin(at); });
}

void add_score(reference::Inputs& inputs, const std::string& text,
               const std::function<double(double, Position)>& twin) {
  constexpr double kStep = 1e-6;
  inputs.options.functions.score = text;
  add_twin(inputs, [twin](Position at, reference::FunctionResult& result) {
    const double rise = twin(result.score + kStep, at) - twin(result.score - kStep, at);
    result.score = twin(result.score, at);
    result.slope = std::isfinite(result.score) ? rise / (2 * kStep) : 0;
  });
}

}  // namespace attnjit::testing
