// The JVP and the double backward against the float64 reference. All but the random calls share
// their kernels, since each takes over a second to compile.

#include <cmath>

#include "runtime/cuda/device.hpp"
#include "runtime/reference/staged_call.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/custom.hpp"
#include "tests/support/decode.hpp"
#include "tests/support/random_call.hpp"
#include "tests/support/seeds.hpp"

namespace attnjit::testing {
namespace {

using Index = std::int64_t;

constexpr Case kTangentCall{
    .queries = 140, .keys = 300, .heads = 2, .causal = Causal::bottom_right};

// Ten times as long as the rest of a row.
void add_shared_vector(HostTensor& tensor, std::uint64_t seed) {
  const HostTensor shared = HostTensor::random(DType::f32, {tensor.sizes[3]}, seed);
  refill(tensor, [&](Index, Index column, float x) { return x + 10 * shared.get(column); });
}

TEST_CASE("tangents with random features, shapes, layouts and schedules",
          "[tangents][random_tangents]") {
  for (const int seed : seeds(1)) {
    const RandomCall call = random_call(seed, CallKind::tangents);
    CAPTURE(seed, call.schedule, call.inputs.options.family);
    CHECK_NOTHROW(check(call.inputs, run(call.inputs, call.schedule, call.placement)));
  }
}

TEST_CASE("tangents of ordinary data are accurate, and repeat bit for bit", "[tangents]") {
  reference::Inputs inputs = kTangentCall.with_tangents();
  inputs["grad_lse"] = HostTensor::random(DType::f32, {1, 2, kTangentCall.queries}, 5);
  const runtime::ContextScope context;
  reference::StagedCall staged(inputs);
  staged.run();
  const Tensors outputs = staged.outputs();
  check_closely(inputs, outputs);
  staged.clear_outputs();
  staged.run();
  CHECK(same_bits(outputs, staged.outputs()));
  CHECK(same_bits(outputs, run(inputs, "", {.order = {2, 0, 1}, .gap = 8, .shift = 1})));
}

TEST_CASE("a common part of the keys or their tangents costs no accuracy", "[tangents]") {
  const auto [in_keys, in_tangents] =
      GENERATE(std::pair(true, false), std::pair(true, true), std::pair(false, true));
  CAPTURE(in_keys, in_tangents);
  reference::Inputs inputs = kTangentCall.with_tangents();
  // With this, a row's score gradients do not add up to zero.
  if (GENERATE(false, true))
    inputs["grad_lse"] = HostTensor::random(DType::f32, {1, 2, kTangentCall.queries}, 5);
  if (in_keys) add_shared_vector(inputs["k"], 7);
  if (in_tangents) add_shared_vector(inputs["tangent_k"], 8);
  check_closely(inputs, run(inputs));
}

// The rounding of O meets a row's score tangents, but the results are smaller than those by the
// root of the weight that the top key leaves. That is about a half here.
TEST_CASE("tangents of peaked rows", "[tangents]") {
  reference::Inputs inputs = kTangentCall.with_tangents();
  refill(inputs["q"], [](Index, Index, float x) { return 8 * x; });
  const reference::Comparison comparison = check(inputs, run(inputs));
  CHECK(comparison.tangent_error < 0x1p-7);
  CHECK(comparison.tangent_gradient_error < 0x1p-6);
}

// As in trained models, its value is small, so the results come from the little weight that it
// leaves. Kernels meet one of these two keys before all others, and the other long after.
TEST_CASE("tangents beside a key that has nearly all the weight", "[tangents]") {
  const Index sink = GENERATE(0, 160);
  CAPTURE(sink);
  reference::Inputs inputs = kTangentCall.with_tangents();
  refill(inputs["q"], [](Index, Index column, float x) { return column == 0 ? 8 : x; });
  refill(inputs["k"], [&](Index row, Index column, float x) {
    return column != 0 ? x : row == sink ? 10 : 0;
  });
  for (const char* const name : {"v", "tangent_v"})
    refill(inputs[name], [&](Index row, Index, float x) { return row == sink ? x / 64 : x; });
  check_closely(inputs, run(inputs));
}

TEST_CASE("tangents beside a sink, however little weight it leaves", "[tangents]") {
  const float sink = GENERATE(5.F, 30.F);
  CAPTURE(sink);
  reference::Inputs inputs = kTangentCall.with_tangents();
  inputs["sinks"] = floats({sink, sink + 1});
  inputs["tangent_sinks"] = floats({0.5F, -1});
  check_closely(inputs, run(inputs));
}

TEST_CASE("an absent tangent counts as zeros", "[tangents]") {
  const std::string name = GENERATE(as<std::string>(), "tangent_q", "tangent_k", "tangent_v");
  CAPTURE(name);
  reference::Inputs inputs = kTangentCall.with_tangents();
  refill(inputs[name], [](Index, Index, float) { return 0.F; });
  const Tensors with_zeros = run(inputs);
  inputs.tensors.erase(name);
  CHECK(same_bits(with_zeros, run(inputs)));
}

TEST_CASE("each result of the double backward can be had alone", "[tangents]") {
  const runtime::ContextScope context;
  reference::StagedCall staged(kTangentCall.with_tangents());
  staged.run();
  const Tensors all = staged.outputs();
  const Gradients wanted = staged.gradient_tangents;
  for (const auto& [name, member] : {std::pair("tangent_grad_q", &Gradients::q),
                                     {"tangent_grad_k", &Gradients::k},
                                     {"tangent_grad_v", &Gradients::v}}) {
    CAPTURE(name);
    staged.gradient_tangents = {.out = wanted.out};
    staged.gradient_tangents.*member = wanted.*member;
    staged.clear_outputs();
    staged.run();
    CHECK((staged.outputs().at(name).bytes == all.at(name).bytes));
  }
}

TEST_CASE("a forced family without these passes leaves them to others", "[tangents]") {
  const runtime::ContextScope context;
  reference::StagedCall staged(kTangentCall.with_tangents());
  staged.run();
  const Tensors expected = staged.outputs();
  staged.call.family = "pair";
  jvp(staged.call, staged.tangents);
  double_backward(staged.call, staged.tangents, staged.gradient_tangents);
  CHECK(same_bits(expected, staged.outputs()));
}

TEST_CASE("tangents of a call with an empty side", "[tangents]") {
  Case call = kTangentCall;
  call.*GENERATE(&Case::batch, &Case::queries, &Case::keys) = 0;
  CAPTURE(call.batch, call.queries, call.keys);
  reference::Inputs inputs = call.with_tangents();
  if (GENERATE(false, true)) {
    inputs["sinks"] = floats({1, -INFINITY});
    inputs["tangent_sinks"] = floats({0.5F, 2});
  }
  check(inputs, run(inputs));
}

// Without the forward, whose kernels would have to be compiled.
void check_both_refuse(const reference::Inputs& inputs, const std::string& phrase) {
  const reference::StagedCall staged(inputs);
  CHECK_THAT(message_of<std::invalid_argument>([&] { jvp(staged.call, staged.tangents); }),
             contains(phrase));
  CHECK_THAT(message_of<std::invalid_argument>(
                 [&] { double_backward(staged.call, staged.tangents, staged.gradient_tangents); }),
             contains(phrase));
}

TEST_CASE("calls that can have no tangents are refused", "[tangents]") {
  reference::Inputs inputs = kTangentCall.with_tangents();
  inputs.tensors.erase("tangent_k");
  inputs.tensors.erase("tangent_v");
  SECTION("a score function") {
    add_score(inputs, "2 * score", [](double score, Position) { return 2 * score; });
    check_both_refuse(inputs, "for a score function");
  }
  SECTION("pages") {
    add_pages(inputs, 1, 4, 16);
    inputs["kv_lengths"] = offsets({60});
    check_both_refuse(inputs, "pages");
  }
  SECTION("a quantised cache") {
    quantise(inputs, DType::e4m3, {1, 1});
    check_both_refuse(inputs, "quantised");
  }
  SECTION("listed keys") {
    inputs.options.causal = Causal::none;
    add_key_indices(inputs, 8, 4, 16);
    check_both_refuse(inputs, "key_indices");
  }
  SECTION("wide heads") {
    check_both_refuse(Case{.head_size = 264}.with_tangents(), "only for sizes");
    check_both_refuse(Case{.head_size = 136, .dtype = DType::f32}.with_tangents(),
                      "only for sizes");
  }
}

TEST_CASE("tangents that do not match the call are refused", "[tangents]") {
  const auto [name, dtype, sizes, phrase] = GENERATE(table<std::string, DType, Dims, std::string>(
      {{"tangent_q", DType::f16, {1, 140, 2, 64}, "tangent_q: expected the type bf16"},
       {"tangent_k", DType::bf16, {1, 300, 2, 64}, "expected the shape [1, 300, 1, 64] to match k"},
       {"tangent_bias", DType::bf16, {140, 300}, "expected a call that has a bias"},
       {"tangent_sinks", DType::f32, {2}, "expected a call that has sinks"}}));
  reference::Inputs inputs = kTangentCall.with_tangents();
  inputs[name] = HostTensor::random(dtype, sizes, 1);
  check_both_refuse(inputs, phrase);
}

TEST_CASE("what the double backward lacks, or would overwrite, is named", "[tangents]") {
  reference::StagedCall staged(kTangentCall.with_tangents());
  staged.reserve_workspace();
  const auto refusal = [&](auto change) {
    Attention call = staged.call;
    Tangents tangents = staged.tangents;
    change(call, tangents);
    return message_of<std::invalid_argument>(
        [&] { double_backward(call, tangents, staged.gradient_tangents); });
  };
  CHECK_THAT(refusal([](Attention& call, Tangents&) { call.statistics = {}; }),
             contains("statistics: expected"));
  CHECK_THAT(refusal([](Attention& call, Tangents&) { call.workspace = {}; }),
             contains("workspace: expected"));
  CHECK_THAT(refusal([](Attention&, Tangents& tangents) { tangents.out = {}; }),
             contains("tangent_out: expected"));
  CHECK_THAT(refusal([](Attention&, Tangents& tangents) { tangents.lse = {}; }),
             contains("tangent_lse: expected"));
  CHECK_THAT(refusal([&](Attention&, Tangents& tangents) {
               tangents.q.data = staged.gradient_tangents.q.data;
             }),
             contains("grad_q: expected memory of its own, found that of tangent_q"));
}

}  // namespace
}  // namespace attnjit::testing
