// Random calls against the float64 reference.

#include "runtime/reference/staged_call.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/random_call.hpp"
#include "tests/support/seeds.hpp"

namespace attnjit::testing {
namespace {

void check_seeds(CallKind kind, int usual_count) {
  for (const int seed : seeds(usual_count)) {
    const RandomCall call = random_call(seed, kind);
    CAPTURE(seed, call.schedule, call.inputs.options.family);
    CHECK_NOTHROW(check(call.inputs, run(call.inputs, call.schedule, call.placement)));
    // The emulator runs PTX, so this shows that the kernels also assemble to real cubins.
    Attention described = reference::describe(call.inputs);
    described.schedule = call.is_aligned ? std::string_view(call.schedule) : "";
    CHECK(explain(described).registers > 0);
    if (call.trains()) CHECK_FALSE(explain_backward(described).empty());
  }
}

TEST_CASE("random features, shapes, layouts and schedules", "[random]") {
  check_seeds(CallKind::usual, 8);
}

TEST_CASE("the same with random block lists and functions", "[random_custom]") {
  check_seeds(CallKind::custom, 4);
}

TEST_CASE("the same with head sizes from 136 to 512", "[random_wide]") {
  check_seeds(CallKind::wide, 1);
}

TEST_CASE("the same with few queries, pages and quantised keys", "[random_decode]") {
  check_seeds(CallKind::decoding, 8);
}

}  // namespace
}  // namespace attnjit::testing
