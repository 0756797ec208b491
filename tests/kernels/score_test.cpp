// The bias, softcap, ALiBi and sinks, with their gradients.

#include <cfloat>
#include <cmath>

#include "runtime/reference/staged_call.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"

namespace attnjit::testing {
namespace {

using Index = std::int64_t;

TEST_CASE("a bias of every broadcast pattern, and its gradient in its own shape", "[scores]") {
  const int pattern = GENERATE(range(0, 16));
  const Index keys = GENERATE(136, 43);  // with rows of whole vectors, and without
  auto inputs =
      Case{.batch = 2, .queries = keys, .keys = keys, .heads = 2, .causal = Causal::top_left}
          .training();
  Dims sizes{2, 2, keys, keys};
  for (int axis = 0; axis < 4; ++axis) sizes[axis] = (pattern >> axis & 1) != 0 ? 1 : sizes[axis];
  CAPTURE(pattern, keys);
  inputs["bias"] = HostTensor::random(DType::bf16, sizes, 5);
  const Tensors outputs = run(inputs, "block_m=128");
  check_closely(inputs, outputs);
  CHECK(outputs.at("grad_bias").sizes == sizes);
}

TEST_CASE("a bias with odd rows, also starting one element into its buffer", "[scores]") {
  auto inputs =
      Case{.queries = 43, .keys = 43, .heads = 16, .key_heads = 16, .dtype = DType::f16}.training();
  inputs["bias"] = HostTensor::random(DType::f16, {1, 16, 43, 43}, 5);
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  CHECK(same_bits(outputs, run(inputs, "", {.shift = 1})));
}

TEST_CASE("a bias of the lowest float, of -1e9 and of minus infinity", "[scores]") {
  const float low = GENERATE(-FLT_MAX, -1e9F, -INFINITY);
  CAPTURE(low);
  auto inputs = Case{.queries = 20, .keys = 441}.training();
  HostTensor& bias = inputs["bias"] = HostTensor::random(DType::f32, {20, 441}, 5);
  // Row 3 is low throughout: a finite bias then absorbs the products and leaves the mean of V.
  for (Index i = 0; i < bias.count(); ++i) {
    const Index row = i / 441;
    if (row == 3 || (row % 2 == 0 ? i % 441 < 128 : i % 441 >= 300)) bias.set(i, low);
  }
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  double mean = 0;
  for (Index key = 0; key < 441 && std::isfinite(low); ++key)
    mean += inputs["v"].get(key * 64) / 441;
  CHECK(std::abs(outputs.at("out").get(Index{3} * 64) - mean) < 1e-3);
}

TEST_CASE("without statistics, a row that is low throughout has equal weights", "[scores]") {
  auto inputs = Case{.queries = 8, .keys = 441}.training();
  inputs["bias"] = floats({GENERATE(-1e9F, -3e9F, -FLT_MAX)});
  refill(inputs["grad_out"], [](Index, Index, float) { return 1.F; });
  reference::StagedCall staged(inputs);
  staged.call.statistics = {};
  staged.run();
  CHECK(std::abs(staged.outputs().at("grad_v").get(0) * 441 / 8 - 1) < 0x1p-7);
}

TEST_CASE("softcap, from far below the scores to far above", "[scores]") {
  auto inputs =
      Case{.keys = 140, .dtype = DType::f16, .causal = Causal::bottom_right, .scale = 0.4F}
          .training();
  inputs.options.softcap = GENERATE(1.F, 7.F, 50.F, 1e7F);
  CAPTURE(*inputs.options.softcap);
  check_closely(inputs, run(inputs));
}

TEST_CASE("ALiBi follows the diagonal of the band", "[scores]") {
  auto inputs = Case{.batch = 2,
                     .keys = 140,
                     .heads = 2,
                     .causal = GENERATE(Causal::top_left, Causal::bottom_right)}
                    .training();
  inputs["alibi_slopes"] = floats({0.5F, 0.01F, 0.1F, -0.02F});
  inputs["alibi_slopes"].sizes = {2, 2};
  check_closely(inputs, run(inputs));
}

TEST_CASE("sinks of any size, also in rows that see no key", "[scores]") {
  auto inputs =
      Case{.queries = 40, .keys = 30, .heads = 8, .causal = Causal::bottom_right}.training();
  inputs["sinks"] = floats({1, 200, -200, 1e30F, -INFINITY, 3, FLT_MAX, -FLT_MAX});
  inputs["grad_lse"] = HostTensor::random(DType::f32, {1, 8, 40}, 9);
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  CHECK(std::abs(outputs.at("lse").get(0) - 1) < 1e-6);
}

TEST_CASE("a sink with nearly all the weight does not spoil the correction of dQ", "[scores]") {
  auto inputs =
      Case{.queries = 40, .keys = 30, .heads = 8, .causal = Causal::bottom_right}.training();
  // The queries lack the keys' common part, so that it leaves the scores small.
  refill(inputs["k"], [](auto, auto column, float x) { return column % 3 == 0 ? x + 12 : x; });
  refill(inputs["q"], [](auto, auto column, float x) { return column % 3 == 0 ? 0 : x; });
  inputs["sinks"] = floats({4, 8, 11, 14, 17, 20, 30, 50});
  if (GENERATE(false, true)) inputs["grad_lse"] = HostTensor::random(DType::f32, {1, 8, 40}, 9);
  // grad_out is at right angles to the first value, so a row that sees only that key has a delta of
  // nothing but rounding errors.
  HostTensor& grad_out = inputs["grad_out"];
  const HostTensor& v = inputs["v"];
  for (std::int64_t i = 0; i < grad_out.count(); ++i)
    grad_out.set(i, (i % 2 == 0 ? 1.F : -1.F) * v.get(i % 64 ^ 1));
  check(inputs, run(inputs));
}

TEST_CASE("a worked example of a sink and of softcap", "[scores]") {
  auto inputs = Case{.queries = 1,
                     .keys = 3,
                     .dtype = DType::f16,
                     .causal = Causal::bottom_right,
                     .scale = 1.F / 64}
                    .inputs();
  refill(inputs["q"], [](Index, Index, float) { return 1.F; });
  refill(inputs["k"], [](Index key, Index, float) { return static_cast<float>(key); });
  refill(inputs["v"], [](Index key, Index, float) { return std::array{1.F, 2.F, 6.F}.at(key); });
  const bool has_sink = GENERATE(true, false);
  if (has_sink) inputs["sinks"] = floats({1});
  if (!has_sink) inputs.options.softcap = 2;
  const Tensors outputs = run(inputs);
  check(inputs, outputs);
  CHECK(std::abs(outputs.at("out").get(0) - (has_sink ? 3.672233 : 4.139856)) < 4e-3);
  CHECK(std::abs(outputs.at("lse").get(0) - (has_sink ? 2.626523 : 2.092699)) < 1e-5);
}

}  // namespace
}  // namespace attnjit::testing
