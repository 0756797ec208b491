// The backward in five products, whose tiles of keys add up dQ in a fixed order.

#include <algorithm>
#include <cmath>

#include "runtime/plan/passes.hpp"
#include "runtime/plan/variant_of.hpp"
#include "runtime/reference/staged_call.hpp"
#include "runtime/tuner/trial.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/draws.hpp"
#include "tests/support/seeds.hpp"

namespace attnjit::testing {
namespace {

using Index = std::int64_t;

constexpr const char* kOrdered = "dkvq.tile_stages=1";

bool is_skipped() {
  if (!runs_hopper()) WARN("skipped: only the Hopper family orders the backward");
  return !runs_hopper();
}

bool is_ordered(const Attention& call) {
  const runtime::Passes passes = runtime::backward_passes(
      variant_of(runtime::Shape(call), generator::kHopper), {}, {"", call.schedule});
  return std::count(passes.begin(), passes.end(), generator::Pass::dkvq) == 1;
}

bool is_ordered(const reference::Inputs& inputs, std::string_view schedule) {
  Attention call = reference::describe(inputs);
  call.schedule = schedule;
  return is_ordered(call);
}

// Every query sees a key. With fewer of them the forward would decode, and split by the margin.
reference::Inputs random_inputs(Draws& draws) {
  Case call{.batch = draws.between(1, 2),
            .queries = draws.between(33, 400),
            .keys = draws.between(129, 520),
            .key_heads = draws.between(1, 2),
            .head_size = std::array{32, 40, 64, 64, 80, 128, 128}.at(draws.between(0, 6)),
            .dtype = draws.one_in(4) ? DType::f16 : DType::bf16,
            .seed = draws.word()};
  call.heads = call.key_heads * draws.between(1, 2);
  if (draws.one_in(5)) call.value_size = 48;
  if (!draws.one_in(3)) {
    call.queries = std::min(call.queries, call.keys);
    call.causal = draws.one_in(2) ? Causal::top_left : Causal::bottom_right;
    if (draws.one_in(3)) call.window.left = draws.between(0, 300);
  }
  if (draws.one_in(6)) call.scale = -0.2F;
  reference::Inputs inputs = call.training();
  if (draws.one_in(5)) inputs["alibi_slopes"] = floats(std::vector(call.heads, 0.05F));
  if (draws.one_in(5)) inputs["sinks"] = floats(std::vector(call.heads, 2.F));
  if (draws.one_in(5))
    inputs["grad_lse"] = draws.noise(DType::f32, {call.batch, call.heads, call.queries});
  // As in trained models, scores may be widely spread.
  if (draws.one_in(3)) refill(inputs["q"], [](Index, Index, float x) { return 4 * x; });
  return inputs;
}

TEST_CASE("random ordered backwards are right, whichever blocks draw their tiles", "[ordered]") {
  if (is_skipped()) return;
  for (const int seed : seeds(3)) {
    CAPTURE(seed);
    Draws draws(seed);
    reference::Inputs inputs = random_inputs(draws);
    const std::string schedule = draws.one_in(4) ? "dkvq.stages=2" : kOrdered;
    REQUIRE(is_ordered(inputs, schedule));
    const Tensors outputs = run(inputs, schedule);
    CHECK_NOTHROW(check(inputs, outputs));
    inputs.options.sm_margin = 1000;
    CHECK(same_bits(outputs, run(inputs, schedule)));
  }
}

TEST_CASE("heads with a common part are left to the kernels that correct it", "[ordered]") {
  if (is_skipped()) return;
  auto inputs = Case{.queries = 200, .keys = 300, .heads = 4, .key_heads = 2}.training();
  HostTensor& k = inputs["k"];
  const auto is_of_second_half = [](Index i, Index heads) { return i / 64 % heads >= heads / 2; };
  for (Index i = 0; i < k.count(); ++i) {
    if (is_of_second_half(i, 2)) k.set(i, k.get(i) + (i % 2 ? 9.F : -7.F));
  }
  const Tensors ordered = run(inputs, kOrdered);
  check(inputs, ordered);
  const Tensors separate = run(inputs, "dkv.stages=4");
  for (const auto& [name, heads] : {std::pair("grad_q", 4), {"grad_k", 2}}) {
    std::array<Index, 2> differing{};
    for (Index i = 0; i < ordered.at(name).count(); ++i) {
      differing.at(is_of_second_half(i, heads)) +=
          ordered.at(name).get(i) != separate.at(name).get(i);
    }
    CAPTURE(name);
    CHECK(differing[0] > 0);
    CHECK(differing[1] == 0);
  }
}

TEST_CASE("an ordered backward takes huge scores, and an LSE alone", "[ordered]") {
  if (is_skipped()) return;
  auto inputs = Case{.queries = 150, .keys = 270, .scale = 3e3F}.training();
  // Past the last key, zeros would then score far above all keys.
  refill(inputs["q"], [](Index, Index, float x) { return 1 + std::abs(std::round(x)); });
  refill(inputs["k"], [](Index key, Index column, float) { return -((key + column) % 64 == 0); });
  check(inputs, run(inputs, kOrdered));

  inputs = Case{.queries = 150, .keys = 270}.training();
  reference::StagedCall staged(inputs);
  staged.call.schedule = kOrdered;
  staged.call.statistics = {};
  staged.run();
  check_closely(inputs, staged.outputs());
}

TEST_CASE("tiles of keys that no query sees stay within the workspace", "[ordered]") {
  if (is_skipped()) return;
  const Causal causal = GENERATE(Causal::top_left, Causal::bottom_right);
  const auto inputs =
      Case{.queries = 100, .keys = 5000, .causal = causal, .window = {.left = 200}}.training();
  REQUIRE(is_ordered(inputs, kOrdered));
  check_closely(inputs, run(inputs, kOrdered));
}

TEST_CASE("the tuner can run the ordered pass alone, again and again", "[ordered]") {
  if (is_skipped()) return;
  using generator::Pass;
  const auto inputs = Case{.queries = 150, .keys = 270}.training();
  Attention call = reference::describe(inputs);
  call.schedule = kOrdered;
  const runtime::ContextScope context;
  const runtime::Plan plan(runtime::device(context.ordinal()),
                           variant_of(runtime::Shape(call), generator::kHopper), 0, {"", kOrdered});
  runtime::Passes passes;
  passes.add(Pass::forward);
  for (const Pass pass : runtime::backward_passes(plan.variant, {}, plan.overrides))
    passes.add(pass);
  runtime::Trial trial(inputs, false, plan, passes);
  trial.run(Pass::dkvq, plan);
  const Tensors once = trial.outputs();
  check_closely(inputs, once);
  trial.enqueue(Pass::dkvq, plan);
  CHECK(same_bits(once, trial.outputs()));
  trial.run(Pass::dq, plan);
  check_closely(inputs, trial.outputs());
}

TEST_CASE("only long calls with many tiles are ordered, and no query may lack keys", "[ordered]") {
  const auto orders = [](Index batch, Index queries, Index keys, auto change) {
    const Dims of_queries{batch, queries, 16, 128};
    const Dims of_keys{batch, keys, 16, 128};
    Attention call{.q = {nullptr, DType::bf16, of_queries},
                   .k = {nullptr, DType::bf16, of_keys},
                   .v = {nullptr, DType::bf16, of_keys}};
    change(call);
    return is_ordered(call);
  };
  const auto plain = [](Attention&) {};
  const auto causal = [](Attention& call) { call.causal = Causal::bottom_right; };
  CHECK(orders(4, 4096, 4096, plain));
  CHECK(orders(4, 4096, 4096, causal));
  CHECK_FALSE(orders(4, 4097, 4096, causal));
  CHECK_FALSE(orders(16, 900, 900, causal));
  CHECK_FALSE(orders(1, 2048, 2048, plain));
  CHECK_FALSE(orders(64, 512, 512, plain));
  CHECK_FALSE(orders(4, 4096, 4096, [](Attention& call) { call.batch_invariant = true; }));
  CHECK_FALSE(orders(4, 4096, 4096, [](Attention& call) { call.softcap = 30; }));
  CHECK_FALSE(orders(4, 4096, 4096, [](Attention& call) { call.schedule = "dq.stages=2"; }));
}

}  // namespace
}  // namespace attnjit::testing
