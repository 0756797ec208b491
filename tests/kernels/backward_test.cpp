// Gradients of plain attention, and the shapes that it takes.

#include <cmath>

#include "runtime/reference/staged_call.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/shipped.hpp"

namespace attnjit::testing {
namespace {

using Index = std::int64_t;

TEST_CASE("every head size, with grouped heads", "[backward]") {
  for (const generator::Variant& variant : plain_variants()) {
    CAPTURE(entry_point_of(variant));
    const bool causal = variant.band == generator::BandKind::causal;
    const auto inputs = Case{.queries = 200,
                             .keys = 270,
                             .heads = 2,
                             .head_size = variant.head_size,
                             .value_size = variant.value_size,
                             .dtype = variant.dtype,
                             .causal = causal ? Causal::bottom_right : Causal::none}
                            .training();
    check_closely(inputs, run(inputs));
  }
}

TEST_CASE("gradients at the edges of tiles, and of nothing", "[backward]") {
  const Causal causal = GENERATE(Causal::top_left, Causal::bottom_right);
  const Index queries = GENERATE(0, 1, 65, 128);
  const Index keys = GENERATE(0, 1, 64, 129);
  CAPTURE(causal, queries, keys);
  const auto inputs = Case{.queries = queries, .keys = keys, .causal = causal}.training();
  check(inputs, run(inputs));
}

TEST_CASE("a worked example of gradients, for both the kernel and the reference", "[backward]") {
  auto inputs = Case{.queries = 1, .keys = 3, .dtype = DType::f16, .scale = 1}.training();
  const auto only_first = [](Index column, float value) { return column == 0 ? value : 0.F; };
  refill(inputs["q"], [&](Index, Index column, float) { return only_first(column, 1); });
  inputs["grad_out"] = inputs["q"];
  refill(inputs["k"], [&](Index key, Index column, float) {
    return only_first(column, static_cast<float>(key));
  });
  refill(inputs["v"], [&](Index key, Index column, float) {
    return only_first(column, std::array{1.F, 2.F, 6.F}.at(key));
  });
  Tensors outputs = run(inputs);
  check(inputs, outputs);
  CHECK(std::abs(outputs["grad_q"].get(0) - 1.272167) < 5e-3);
  CHECK(std::abs(outputs["grad_k"].get(64) + 0.629181) < 2e-3);
  CHECK(std::abs(outputs["grad_v"].get(128) - 0.665241) < 1e-3);

  outputs["grad_k"].set(64, -0.64F);
  CHECK_THAT(reference::compare(inputs, outputs).fault, contains("grad_k[0, 1, 0, 0]"));
}

TEST_CASE("gradients under any scale", "[backward]") {
  const float scale = GENERATE(0.F, -0.3F, 1e-42F, 5.F, -3e3F, 1e30F);
  CAPTURE(scale);
  auto inputs = Case{.keys = 100, .causal = Causal::bottom_right, .scale = scale}.training();
  // Small integers make the scores exact, so that even a huge scale has one right answer.
  for (const char* const name : {"q", "k"})
    refill(inputs[name], [](Index, Index, float x) { return std::round(x); });
  check(inputs, run(inputs));
}

TEST_CASE("a gradient of the LSE", "[backward]") {
  auto inputs =
      Case{.queries = 120, .keys = 100, .heads = 2, .causal = Causal::bottom_right}.training();
  inputs["grad_lse"] = HostTensor::random(DType::f32, {1, 2, 120}, 9);
  inputs["grad_lse"].set(0, NAN);  // of a row that sees no key
  check_closely(inputs, run(inputs));
}

TEST_CASE("the backward repeats bit for bit, and needs only what it is asked for", "[backward]") {
  const auto inputs = Case{.keys = 100, .heads = 2, .causal = Causal::top_left}.training();
  const Tensors whole = run(inputs);
  CHECK(same_bits(whole, run(inputs, "", {.order = {2, 0, 1}, .gap = 8, .shift = 1})));

  reference::StagedCall staged(inputs);
  SECTION("one gradient") {
    staged.gradients.q = staged.gradients.k = {};
    staged.run();
    CHECK((staged.outputs().at("grad_v").bytes == whole.at("grad_v").bytes));
    CHECK(std::isnan(staged.outputs().at("grad_k").get(0)));
  }
  SECTION("the LSE in place of the statistics") {
    staged.call.statistics = {};
    staged.run();
    check_closely(inputs, staged.outputs());
  }
}

// With the given head axes in place of its one.
void reshape(HostTensor& tensor, std::initializer_list<Index> heads) {
  std::vector<Index> sizes{tensor.sizes[0], tensor.sizes[1]};
  sizes.insert(sizes.end(), heads);
  sizes.push_back(tensor.sizes[3]);
  tensor.sizes = Dims(sizes);
}

TEST_CASE("no head axis", "[backward]") {
  auto inputs = Case{.batch = 2, .queries = 43, .keys = 43, .causal = Causal::top_left}.training();
  for (auto& [name, tensor] : inputs.tensors) reshape(tensor, {});
  inputs["bias"] = HostTensor::random(DType::bf16, {2, 43, 43}, 5);
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  CHECK(outputs.at("lse").sizes == Dims{2, 1, 43});
}

TEST_CASE("two head axes, with a bias that broadcasts along either", "[backward]") {
  const Dims bias = GENERATE(Dims{2, 1, 43, 43}, Dims{2, 1, 3, 43, 43}, Dims{2, 1, 1, 43});
  auto inputs = Case{.batch = 2,
                     .queries = 43,
                     .keys = 43,
                     .heads = 6,
                     .key_heads = 2,
                     .causal = Causal::top_left}
                    .training();
  for (auto& [name, tensor] : inputs.tensors) reshape(tensor, {2, tensor.sizes[2] / 2});
  inputs["bias"] = HostTensor::random(DType::bf16, bias, 5);
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  CHECK(outputs.at("lse").sizes == Dims{2, 2, 3, 43});
}

}  // namespace
}  // namespace attnjit::testing
