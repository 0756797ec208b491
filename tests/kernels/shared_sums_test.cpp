// The portable backward at sizes where warps share their products and their sums.

#include "runtime/reference/staged_call.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"

namespace attnjit::testing {
namespace {

TEST_CASE("one portable kernel sums dK and dV beyond size 128, where there is room", "[general]") {
  using Index = std::int64_t;
  const auto [head, value] = GENERATE(std::pair(256, 256), std::pair(192, 128));
  auto inputs = Case{.queries = 150,
                     .keys = 170,
                     .heads = 2,
                     .head_size = head,
                     .value_size = value,
                     .causal = Causal::bottom_right}
                    .training();
  inputs.options.family = "portable";
  const bool has_room = architecture().capability == 90 || architecture().capability == 100;
  const Explanation last = explain_backward(reference::describe(inputs)).back();
  CHECK(last.kernel.starts_with("attnjit_dkv") == has_room);
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  CHECK(same_bits(outputs, run(inputs)));

  // Trained keys have a large part in common.
  refill(inputs["k"], [](Index, Index column, float x) { return column % 3 == 0 ? x + 12 : x; });
  check(inputs, run(inputs));
}

}  // namespace
}  // namespace attnjit::testing
