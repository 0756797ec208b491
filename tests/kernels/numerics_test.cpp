// Values that strain the softmax. Kernels visit key blocks from the last to the first.

#include <cmath>

#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"

namespace attnjit::testing {
namespace {

using Index = std::int64_t;

DType each_type() { return GENERATE(DType::f16, DType::bf16); }

struct Softmax {
  bool decodes;
  const char* schedule;

  [[nodiscard]] Tensors run(reference::Inputs inputs) const {
    inputs.options.family = runs_hopper() ? "hopper" : "portable";
    if (decodes && architecture().capability >= 80) inputs.options.family = "decode";
    return testing::run(inputs, schedule);
  }
};

Softmax each_softmax() {
  return GENERATE(Softmax{false, ""}, Softmax{false, "conditional_rescale=0"},
                  Softmax{false, "polynomial_exp2=16"}, Softmax{true, ""});
}

// Inputs whose scores are exactly score(key) * scale, for every query.
reference::Inputs with_scores(Case call, const std::function<float(Index)>& score) {
  call.queries = 20;
  call.scale = call.scale.value_or(1);
  reference::Inputs inputs = call.inputs();
  refill(inputs["q"], [](Index, Index column, float) { return column == 0 ? 1.F : 0.F; });
  refill(inputs["k"], [&](Index key, Index, float) { return score(key); });
  return inputs;
}

TEST_CASE("a worked example, for both the kernel and the reference", "[numerics]") {
  auto inputs = with_scores({.keys = 3, .dtype = DType::f16, .causal = Causal::bottom_right},
                            [](Index key) { return static_cast<float>(key); });
  refill(inputs["v"], [](Index key, Index, float) { return std::array{1.F, 2.F, 6.F}.at(key); });
  Tensors outputs = run(inputs);
  check(inputs, outputs);
  CHECK(outputs.at("out").get(Index{16} * 64) == 0);
  CHECK(outputs.at("lse").get(16) == -INFINITY);
  CHECK(std::abs(outputs.at("out").get(Index{18} * 64) - 1.731059) < 1e-3);
  CHECK(std::abs(outputs.at("out").get(Index{19} * 64) - 4.570933) < 3e-3);
  CHECK(std::abs(outputs.at("lse").get(19) - 2.407606) < 1e-5);

  outputs.at("out").set(Index{19} * 64, 4.59F);
  CHECK_THAT(reference::compare(inputs, outputs).fault, contains("out[0, 19, 0, 0]"));
}

TEST_CASE("any scale", "[numerics]") {
  const DType dtype = each_type();
  const float scale = GENERATE(0.F, -0.F, -0.3F, 1e-42F, -1e-30F, 5.F, 1e30F);
  const char* const schedule = GENERATE("tile_in_registers=0", "tile_in_registers=1");
  CAPTURE(dtype, scale, schedule);
  auto inputs =
      Case{.heads = 6, .dtype = dtype, .causal = Causal::bottom_right, .scale = scale}.inputs();
  // Small integers make the scores exact, so that even a huge scale has one right answer.
  refill(inputs["q"], [](Index, Index, float value) { return std::round(value); });
  refill(inputs["k"], [](Index, Index, float value) { return std::round(value); });
  check_closely(inputs, run(inputs, schedule));
}

TEST_CASE("scores that climb or fall from block to block", "[numerics]") {
  const DType dtype = each_type();
  const Softmax softmax = each_softmax();
  const float slope = GENERATE(-30.F, -0.5F, -0.2F, -0.07F, -0.02F, 0.07F, 30.F);
  CAPTURE(dtype, softmax.decodes, softmax.schedule, slope);
  const auto inputs = with_scores({.keys = 700, .dtype = dtype},
                                  [&](Index key) { return slope * static_cast<float>(key); });
  check_closely(inputs, softmax.run(inputs));
}

TEST_CASE("one key far above the rest, at every height", "[numerics]") {
  const DType dtype = each_type();
  const Softmax softmax = each_softmax();
  for (const float height : {5.F, 10.F, 10.5F, 11.5F, 25.F, 27.F, 80.F, 90.F, 120.F, 800.F, 6e4F}) {
    CAPTURE(dtype, softmax.decodes, softmax.schedule, height);
    const auto inputs = with_scores({.keys = 400, .dtype = dtype},
                                    [&](Index key) { return key == 150 ? height : 0; });
    check_closely(inputs, softmax.run(inputs));
  }
}

TEST_CASE("widely spread scores, a long calm, and then one more key", "[numerics]") {
  const DType dtype = each_type();
  const Softmax softmax{false, ""};
  // Below the highest so far; above it and in range; and beyond the range of either type.
  for (const float height : {0.F, 33.F, 60.F}) {
    CAPTURE(dtype, height);
    const auto inputs = with_scores({.keys = 3200, .dtype = dtype}, [&](Index key) {
      if (key < 2700) return key == 100 ? height : 20;
      return static_cast<float>(3200 - key) / 20 - static_cast<float>(key % 8 * 6);
    });
    check_closely(inputs, softmax.run(inputs));
  }
}

TEST_CASE("scores that are all huge, of either sign", "[numerics]") {
  const DType dtype = each_type();
  const Softmax softmax = each_softmax();
  const float scale = GENERATE(0.7F, 1e6F, -1e6F, 3e35F);
  CAPTURE(dtype, softmax.decodes, softmax.schedule, scale);
  const auto inputs = with_scores({.dtype = dtype, .scale = scale},
                                  [](Index key) { return key % 3 == 0 ? 1024.F : 1016.F; });
  check_closely(inputs, softmax.run(inputs));
}

TEST_CASE("very low scores after a block that was hidden or far lower", "[numerics]") {
  const DType dtype = each_type();
  const Softmax softmax = each_softmax();
  CAPTURE(dtype, softmax.decodes, softmax.schedule);
  const auto inputs = with_scores({.keys = 266, .dtype = dtype, .causal = Causal::bottom_right},
                                  [](Index key) { return key < 260 ? -300.F : -6e4F; });
  check_closely(inputs, softmax.run(inputs));
}

TEST_CASE("values at the top of the type's range stay finite", "[numerics]") {
  const DType dtype = each_type();
  const Softmax softmax{GENERATE(false, true), ""};
  const float largest = dtype == DType::f16 ? 0x1.ffcp15F : 0x1.fep127F;
  // The weights of the earlier blocks round up or down all together, and some lag far behind.
  for (int step = 0; step < 30; ++step) {
    CAPTURE(dtype, softmax.decodes, step);
    auto inputs = with_scores({.dtype = dtype}, [&](Index key) {
      return key < 256 ? 0.77F * static_cast<float>(step) : 0;
    });
    refill(inputs["v"],
           [&](Index, Index column, float) { return column % 2 == 0 ? largest : -largest; });
    check(inputs, softmax.run(inputs));
  }
}

TEST_CASE("tiny values keep their precision", "[numerics]") {
  auto inputs = Case{}.inputs();
  refill(inputs["v"], [](Index, Index, float value) { return value * 1e-28F; });
  check_closely(inputs, run(inputs));
}

TEST_CASE("NaN and infinity reach the rows that see them", "[numerics]") {
  const Softmax softmax = each_softmax();
  auto inputs = Case{.queries = 300, .dtype = each_type(), .causal = Causal::top_left}.inputs();
  const auto plant = [](reference::HostTensor& tensor, Index row, float value) {
    tensor.set(row * 64 + 5, value);
  };
  SECTION("NaN in a query") { plant(inputs["q"], 140, NAN); }
  SECTION("NaN in a key") { plant(inputs["k"], 100, NAN); }
  SECTION("infinity in a key") { plant(inputs["k"], 100, INFINITY); }
  SECTION("NaN in a value") { plant(inputs["v"], 0, NAN); }
  SECTION("infinity in a value") { plant(inputs["v"], 0, INFINITY); }
  check_closely(inputs, softmax.run(inputs));
}

TEST_CASE("a row with no visible key is zero, whatever the inputs hold", "[numerics]") {
  auto inputs =
      Case{.queries = 300, .keys = GENERATE(0, 10), .causal = Causal::bottom_right}.inputs();
  for (auto* const tensor : {&inputs["q"], &inputs["k"], &inputs["v"]}) {
    refill(*tensor, [](Index, Index, float) { return NAN; });
  }
  check(inputs, run(inputs));
}

}  // namespace
}  // namespace attnjit::testing
