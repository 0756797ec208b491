// Any type, head size and layout, and keys that fit one tile.

#include <cfloat>
#include <cmath>

#include "runtime/reference/staged_call.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"

namespace attnjit::testing {
namespace {

using Index = std::int64_t;

std::string kernels_of_backward(const reference::Inputs& inputs) {
  std::string names;
  for (const Explanation& kernel : explain_backward(reference::describe(inputs)))
    names += kernel.kernel + " ";
  return names;
}

TEST_CASE("head and value sizes that fill no tile", "[general]") {
  const auto [head, value] = GENERATE(std::pair(3, 1), std::pair(72, 40), std::pair(136, 250));
  CAPTURE(head, value);
  const auto inputs = Case{.queries = 50,
                           .keys = 260,
                           .heads = 2,
                           .head_size = head,
                           .value_size = value,
                           .dtype = DType::f16,
                           .causal = Causal::bottom_right}
                          .training();
  check_closely(inputs, run(inputs));
}

TEST_CASE("wide heads, over several spans and more tiles than blocks", "[general]") {
  const auto [dtype, head, value] =
      GENERATE(std::tuple(DType::bf16, 264, 328), std::tuple(DType::f32, 250, 67));
  CAPTURE(head, value);
  auto inputs = Case{.queries = 70,
                     .keys = 90,
                     .heads = 2,
                     .head_size = head,
                     .value_size = value,
                     .dtype = dtype}
                    .training();
  // Blocks go from the last to the first, so each raises the softmax's reference.
  refill(inputs["q"], [](Index, Index column, float x) { return column == 0 ? 8 : x; });
  refill(inputs["k"],
         [](Index key, Index column, float x) { return column == 0 ? -2 * float(key) : x; });
  inputs.options.family = "portable";
  check(inputs, run(inputs,
                    "block_m=16,strips=1,block_n=16,span=2,dq.block_m=32,dq.strips=2,dq.paired=1,"
                    "dq.block_n=32,dq.span=2,dk.block_m=32,dk.paired=0,dk.block_n=16,dv.block_m=32,"
                    "dv.block_n=32,dv.span=1"));
}

TEST_CASE("values in two slices that overlap, and the largest sizes", "[general]") {
  const auto sliced =
      Case{.queries = 20, .keys = 70, .head_size = 24, .value_size = 264}.training();
  check_closely(sliced, run(sliced));
  const auto largest =
      Case{.queries = 2, .keys = 3, .head_size = 65536, .value_size = 65535}.inputs();
  check(largest, run(largest, "block_m=16,strips=1,block_n=16"));
}

TEST_CASE("any one tensor may be unaligned", "[general]") {
  const auto inputs =
      Case{.batch = 2, .queries = 20, .keys = 30, .heads = 2, .head_size = 16}.training();
  for (const char* const name : {"q", "k", "v", "out", "grad_out", "grad_q", "grad_k", "grad_v"}) {
    for (Placement placement : {Placement{.gap = 2}, {.shift = 1}, {.column_step = 3}}) {
      placement.only = name;
      CAPTURE(name, placement.gap, placement.shift);
      check_closely(inputs, run(inputs, "", placement));
    }
  }
}

TEST_CASE("groups and heads that are not evenly spaced", "[general]") {
  reference::Inputs inputs =
      Case{.queries = 20, .keys = 30, .heads = 6, .key_heads = 6, .head_size = 16}.training();
  for (auto& [name, tensor] : inputs.tensors) tensor.sizes = {1, tensor.sizes[1], 2, 3, 16};
  reference::StagedCall staged(inputs);
  // Swapping the two axes in every tensor only renumbers the heads.
  const auto swap_axes = [](auto&... tensors) {
    ((tensors.strides = {0, 96, 16, 48, 1}, tensors.sizes = {1, tensors.sizes[1], 3, 2, 16}), ...);
  };
  Attention& call = staged.call;
  Gradients& gradients = staged.gradients;
  swap_axes(call.q, call.k, call.v, call.out, gradients.out, gradients.q, gradients.k, gradients.v);
  call.statistics.sizes = {1, 3, 2, 20, 2};
  call.lse = {};
  staged.run();
  Tensors outputs = staged.outputs();
  outputs["lse"] = run(inputs).at("lse");
  check_closely(inputs, outputs);
}

TEST_CASE("f32 has its own accuracy, and TF32 only when asked", "[general]") {
  auto inputs = Case{.queries = 40, .keys = 200, .head_size = 36, .dtype = DType::f32}.training();
  check_closely(inputs, run(inputs));
  inputs.options.tf32 = true;
  const Tensors rounded = run(inputs);
  check_closely(inputs, rounded);
  CHECK((check(inputs, rounded).relative_error > 0x1p-16) == (architecture().capability >= 80));
}

TEST_CASE("f32 at the ends of its range", "[general]") {
  const auto ordinary = Case{.queries = 40, .keys = 200, .head_size = 36, .dtype = DType::f32};
  auto largest = ordinary.inputs();
  refill(largest["v"], [](Index, Index, float) { return FLT_MAX; });
  check(largest, run(largest));

  // A rounding that differed between the passes would make weights of zero or infinity.
  auto steep = ordinary.training();
  steep.options.scale = 1e9;
  const Tensors outputs = run(steep);
  CHECK(reference::compare(steep, outputs).relative_error < 0x1p-18);
  double sum = 0;
  double expected = 0;
  for (Index i = 0; i < outputs.at("grad_v").count(); ++i) sum += outputs.at("grad_v").get(i);
  for (Index i = 0; i < steep["grad_out"].count(); ++i) expected += steep["grad_out"].get(i);
  CHECK(std::abs(sum - expected) < 1e-2);
}

TEST_CASE("short keys take one block and one backward kernel", "[general]") {
  const auto [queries, keys] = GENERATE(std::pair(33, 1), std::pair(530, 77), std::pair(70, 197));
  CAPTURE(queries, keys);
  auto inputs = Case{.queries = queries,
                     .keys = keys,
                     .heads = 2,
                     .head_size = 40,
                     .dtype = DType::f16,
                     .causal = keys == 77 ? Causal::bottom_right : Causal::none}
                    .training();
  inputs["grad_lse"] = HostTensor::random(DType::f32, {1, 2, queries}, 9);
  // So few heads take the separate passes beyond 128 keys, unless a schedule names this one.
  const std::string schedule = keys > 128 && architecture().capability >= 80 ? "dqkv.stages=2" : "";
  if (architecture().capability >= 80) {
    CHECK_THAT(kernels_of_backward(inputs), contains(keys > 128 ? "dkv" : "dqkv"));
    inputs.options.schedule = schedule;
    CHECK_THAT(kernels_of_backward(inputs), contains("dqkv") && !contains("dkv"));
  }
  const Tensors outputs = run(inputs, schedule);
  check(inputs, outputs);
  CHECK(same_bits(outputs, run(inputs, schedule, {.shift = 1})));
}

TEST_CASE("the rows past short keys add nothing, however low the scores are", "[general]") {
  auto inputs = Case{.queries = 40, .keys = 70, .head_size = 40, .dtype = DType::f16}.training();
  refill(inputs["q"], [](Index, Index column, float x) { return column == 0 ? 64 : x; });
  refill(inputs["k"], [](Index, Index column, float x) { return column == 0 ? -64 : x; });
  check(inputs, run(inputs));
}

}  // namespace
}  // namespace attnjit::testing
