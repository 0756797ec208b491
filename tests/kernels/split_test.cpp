// Calls with too few tiles to fill the GPU, whose tiles are split, and grids that share a GPU.

#include <cmath>
#include <cstring>
#include <numeric>

#include "runtime/launch/backward/backward.hpp"
#include "runtime/launch/forward.hpp"
#include "runtime/plan/passes.hpp"
#include "runtime/reference/staged_call.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/draws.hpp"

namespace attnjit::testing {
namespace {

using generator::Pass;
using Index = std::int64_t;

// The most splits that any main kernel of the call's forward, or of its backward, is launched with.
unsigned most_launched_splits(const reference::Inputs& inputs, bool of_backward) {
  reference::StagedCall staged(inputs);
  staged.run();
  const runtime::Shape shape(staged.call);
  const runtime::ContextScope context;
  const runtime::Device& device = runtime::device(context.ordinal());
  const runtime::Problem problem(staged.call, shape);
  const runtime::Plan plan(device, variant_of(shape, device.architecture),
                           length_class(shape).bucket, runtime::overrides_of(staged.call));
  void* const workspace = staged.call.workspace.data;
  std::vector<runtime::LoggedLaunch> log;
  if (of_backward) {
    const runtime::GradientViews gradients(staged.gradients, shape);
    enqueue_backward(plan, problem, gradients,
                     {shape, gradients, plan.variant.layout(), false, workspace},
                     runtime::backward_passes(plan.variant, {}), runtime::Queue(nullptr, &log));
  } else {
    enqueue_forward(plan, problem, {shape, workspace}, runtime::Queue(nullptr, &log));
  }
  runtime::driver().check(runtime::driver().stream_synchronize(nullptr), "run the call");
  unsigned most = 0;
  for (const runtime::LoggedLaunch& launch : log) {
    kernel::MainloopArguments mainloop{};
    if (is_helper(launch.loaded.kernel.variant.pass)) continue;
    std::memcpy(&mainloop, launch.arguments.data(), sizeof mainloop);
    most = std::max(most, mainloop.splits.count.value);
  }
  return most;
}

TEST_CASE("few queries against many keys split the keys", "[backward]") {
  const Causal causal = GENERATE(Causal::none, Causal::bottom_right);
  reference::Inputs inputs = Case{.queries = 70, .keys = 4100, .causal = causal}.training();
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  CHECK(same_bits(outputs, run(inputs)));
  CHECK(most_launched_splits(inputs, false) > 1);
  CHECK(most_launched_splits(inputs, true) > 1);
}

TEST_CASE("keys with a common part give the gradients of whole tiles", "[backward]") {
  reference::Inputs inputs = Case{.queries = 70, .keys = 4100}.training();
  for (const char* const name : {"k", "v"})
    refill(inputs[name],
           [](Index, Index column, float x) { return x + (column % 2 ? 9.F : -7.F); });
  check(inputs, run(inputs));
  // A row's score gradients add up to zero, and so do all keys' gradients. An error in delta spoils
  // that, and correcting delta takes half of it away.
  const auto drift = [&](bool wants_dq) {
    reference::StagedCall staged(inputs);
    if (!wants_dq) staged.gradients.q = {};
    staged.run();
    const HostTensor grad_k = staged.outputs().at("grad_k");
    std::vector<double> sums(64);
    for (Index i = 0; i < grad_k.count(); ++i) sums[i % 64] += grad_k.get(i);
    return std::sqrt(std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.));
  };
  CHECK(drift(true) < 0.7 * drift(false));
}

TEST_CASE("a forward runs unsplit in a workspace that is too small for its parts", "[forward]") {
  const reference::Inputs inputs = Case{.queries = 70, .keys = 4100}.inputs();
  reference::StagedCall staged(inputs);
  staged.reserve_workspace();
  REQUIRE(staged.call.workspace.bytes > 64);
  staged.call.workspace.bytes = GENERATE(0, 64);
  forward(staged.call);
  check_closely(inputs, staged.outputs());
}

TEST_CASE("few keys of one head split the query heads and the queries", "[backward]") {
  const Index heads = GENERATE(1, 3, 7);
  reference::Inputs inputs =
      Case{.queries = 4200 / heads, .keys = 100, .heads = heads, .causal = Causal::top_left}
          .training();
  inputs["kv_lengths"] = offsets({90});
  fill_unused_slots(inputs, NAN);
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  CHECK(same_bits(outputs, run(inputs)));
  CHECK(most_launched_splits(inputs, true) > 1);
}

TEST_CASE("splits that see nothing, or only lowered keys, leave the others' result", "[backward]") {
  const float low = GENERATE(-INFINITY, -1e9F);
  reference::Inputs inputs = Case{.queries = 70, .keys = 4100}.training();
  HostTensor& bias = inputs["bias"] = HostTensor::random(DType::f32, {70, 4100}, 5);
  for (Index i = 0; i < bias.count(); ++i) {
    const Index row = i / 4100;
    if (row == 3 || std::abs(i % 4100 - 60 * row) > 200) bias.set(i, low);
  }
  if (GENERATE(false, true)) inputs["sinks"] = floats({2});
  check(inputs, run(inputs));
  CHECK(most_launched_splits(inputs, false) > 1);
}

TEST_CASE("a margin of multiprocessors changes no bit", "[backward]") {
  Draws draws(GENERATE(range(0, 3)));
  reference::Inputs inputs = Case{.batch = 3,
                                  .queries = draws.between(257, 400),
                                  .keys = draws.between(257, 400),
                                  .heads = 2,
                                  .causal = Causal::top_left}
                                 .training();
  // Listed tiles are drawn, and the others dealt.
  if (draws.one_in(2)) inputs["kv_lengths"] = offsets({257, 3, 100});
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  for (const Index margin : {1, 1000}) {
    inputs.options.sm_margin = margin;
    CHECK(same_bits(outputs, run(inputs)));
  }
}

TEST_CASE("the fused backward draws its heads, and reads a mask's bits", "[backward]") {
  reference::Inputs inputs =
      Case{.batch = 5, .queries = 40, .keys = 90, .heads = 3, .key_heads = 3}.training();
  inputs["mask"] = booleans({5, 1, 40, 90}, [](Index i, Index j) { return (i + j) % 3 != 0; });
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  inputs.options.sm_margin = 1000;  // which leaves a GPU so few blocks that they draw too
  CHECK(same_bits(outputs, run(inputs)));
}

TEST_CASE("a small shared bias splits the batch that its gradient sums", "[backward]") {
  const Index keys = GENERATE(43, 48);
  reference::Inputs inputs = Case{.batch = 13, .queries = 20, .keys = keys}.training();
  inputs["bias"] = HostTensor::random(DType::f32, {20, keys}, 5);
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  CHECK(same_bits(outputs, run(inputs)));
}

}  // namespace
}  // namespace attnjit::testing
