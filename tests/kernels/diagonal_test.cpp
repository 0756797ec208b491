// Bands whose diagonal is moved.

#include <cmath>

#include "runtime/call/shape.hpp"
#include "runtime/reference/staged_call.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/custom.hpp"
#include "tests/support/decode.hpp"

namespace attnjit::testing {
namespace {

using runtime::kLongestSequence;

reference::Inputs windowed_call(const std::string& kind) {
  Case call{.queries = 150, .keys = 270, .head_size = 16, .dtype = DType::f16, .window = {20, 3}};
  if (kind == "short keys") call.keys = 60;
  if (kind == "wide") call.value_size = 264;
  if (kind == "decode") call.queries = 3;
  reference::Inputs inputs = kind == "decode" || kind == "pages" ? call.inputs() : call.training();
  if (kind == "portable" || kind == "wide") inputs.options.family = "portable";
  if (kind == "decode") inputs.options.splits = 2;
  if (kind == "packed") {
    inputs["q_starts"] = offsets({0, 141, 150});
    inputs["kv_starts"] = offsets({0, 77, 260});
  }
  if (kind == "pages") {
    add_pages(inputs, 1, 9, 32);
    inputs["kv_lengths"] = offsets({270});
  }
  if (kind == "sparse")
    add_mask(inputs, "kv_idx / 40 % 3 != 0", [](Position at) { return at.kv_idx / 40 % 3 != 0; });
  fill_unused_slots(inputs, NAN);
  return inputs;
}

// Each diagonal leaves rows, or whole tiles of queries and of keys, that see nothing.
TEST_CASE("a moved window in every kind of kernel", "[diagonal]") {
  const std::string kind = GENERATE(as<std::string>(), "usual", "portable", "short keys", "wide",
                                    "decode", "packed", "pages", "sparse");
  reference::Inputs inputs = windowed_call(kind);
  for (const std::int64_t diagonal :
       std::initializer_list<std::int64_t>{-141, 19, 135, -kLongestSequence, kLongestSequence}) {
    CAPTURE(kind, diagonal);
    inputs.options.diagonal = diagonal;
    check(inputs, run(inputs));
  }
}

TEST_CASE("a moved causal mask, with ALiBi and the gradient of a bias", "[diagonal]") {
  auto inputs = Case{.queries = 140, .keys = 200, .head_size = 16}.training();
  inputs["alibi_slopes"] = floats({0.05F});
  inputs["bias"] = HostTensor::random(DType::bf16, {140, 200}, 5);
  std::tie(inputs.options.causal, inputs.options.diagonal) =
      GENERATE(std::pair(Causal::top_left, -1), std::pair(Causal::top_left, 37),
               std::pair(Causal::bottom_right, -190));
  check_closely(inputs, run(inputs));
}

TEST_CASE("a query's own key moves by the diagonal", "[diagonal]") {
  auto inputs = windowed_call("usual");
  inputs.options = {.causal = Causal::top_left, .window = {2, 0}, .diagonal = -5};
  refill(inputs["q"], [](auto, auto, float) { return 0.F; });
  refill(inputs["v"], [](auto key, auto, float) { return static_cast<float>(key); });
  const Tensors outputs = run(inputs);
  CHECK(outputs.at("lse").get(4) == -INFINITY);
  for (std::int64_t i = 7; i < 150; ++i)
    REQUIRE(outputs.at("out").get(i * 16) == static_cast<float>(i - 6));
}

TEST_CASE("the longest reach spans the furthest move, and a further one is refused", "[diagonal]") {
  auto inputs = windowed_call("usual");
  inputs.options.window = {30, INT64_MAX};
  const Tensors unmoved = run(inputs);
  inputs.options.window.left += kLongestSequence;
  inputs.options.diagonal = kLongestSequence;
  CHECK(same_bits(unmoved, run(inputs)));
  ++inputs.options.diagonal;
  CHECK_THAT(message_of<std::invalid_argument>([&] { run(inputs); }),
             contains("diagonal: expected a number of keys from -536870912 to 536870912"));
}

}  // namespace
}  // namespace attnjit::testing
