// The Hopper kernels in which two warpgroups share a tile's rows, and divide its sums.

#include <cmath>

#include "runtime/reference/staged_call.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"

namespace attnjit::testing {
namespace {

using Index = std::int64_t;

// Ten tiles of queries, so that each of the emulator's blocks takes several.
constexpr Case kWidest{
    .queries = 290, .keys = 330, .heads = 2, .head_size = 512, .causal = Causal::bottom_right};

TEST_CASE("head size 512 runs on wgmma in every pass, whichever blocks take the tiles", "[wide]") {
  if (!runs_hopper()) return;
  auto inputs = kWidest.training();
  const Attention call = reference::describe(inputs);
  CHECK(explain(call).family == "hopper");
  for (const Explanation& each : explain_backward(call)) CHECK(each.family != "portable");
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  inputs.options.sm_margin = 1000;
  CHECK(same_bits(outputs, run(inputs)));
}

TEST_CASE("both halves of a wide output follow a rising maximum, under any scale", "[wide]") {
  if (!runs_hopper()) return;
  Case call = kWidest;
  call.queries = 70;
  call.keys = 150;
  call.heads = 1;
  call.scale = GENERATE(0.F, -0.05F, 0.05F);
  CAPTURE(*call.scale);
  auto inputs = call.training();
  refill(inputs["q"], [](Index, Index column, float x) { return column == 500 ? 8 : x; });
  refill(inputs["k"], [](Index key, Index column, float x) {
    return column == 500 ? -static_cast<float>(key) : x;
  });
  check(inputs, run(inputs));
}

}  // namespace
}  // namespace attnjit::testing
