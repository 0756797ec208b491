// Offsets, lengths and pages that are out of range on the device. The emulator, or
// compute-sanitizer, reports any access out of bounds.

#include <cmath>

#include "runtime/reference/staged_call.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/custom.hpp"
#include "tests/support/decode.hpp"

namespace attnjit::testing {
namespace {

constexpr std::int64_t kFarOff = 2'000'000'000;

// Batch entries and their rows count as one axis.
struct SomeRows {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] bool has(std::int64_t row) const { return begin <= row && row < end; }
};

struct Damage {
  std::string tensor;
  std::vector<std::int64_t> values;
  SomeRows queries;  // that get NaN
  SomeRows keys{};
  SomeRows moved_queries{};  // whose offsets are valid, but other than they were
};

// The damaged rows must be NaN, and all others what float64 gives for the sound inputs.
void check_damage(const reference::Inputs& sound, const Damage& damage) {
  CAPTURE(damage.tensor, damage.values);
  reference::Inputs damaged = sound;
  HostTensor& changed = damaged[damage.tensor];
  changed = HostTensor::of_integers(DType::i32, changed.sizes, damage.values);
  CHECK_THROWS_WITH(check_sequences(reference::describe(damaged)), contains(damage.tensor));
  const Tensors outputs = run(damaged);

  reference::Expectations expectations = reference::expect(sound, outputs);
  for (auto& [name, expected] : expectations) {
    CAPTURE(name);
    const HostTensor& tensor = outputs.at(name);
    const Dims& sizes = tensor.sizes;
    const auto row_of = [&](std::int64_t i) {
      return sizes.size() == 3 ? i / sizes[2] / sizes[1] * sizes[2] + i % sizes[2]
                               : i / sizes[3] / sizes[2];
    };
    const bool of_keys = name.ends_with("grad_k") || name.ends_with("grad_v");
    const SomeRows spoilt = of_keys ? damage.keys : damage.queries;
    std::int64_t numbers = 0;
    for (std::int64_t i = 0; i < tensor.count(); ++i) {
      // An element that nothing wrote is NaN too, but with the sign bit.
      const float value = tensor.get(i);
      if (spoilt.has(row_of(i)) && (!std::isnan(value) || std::signbit(value))) ++numbers;
    }
    CHECK(numbers == 0);
    std::erase_if(expected, [&](const auto& element) {
      const std::int64_t row = row_of(element.first);
      return spoilt.has(row) || (!of_keys && damage.moved_queries.has(row));
    });
  }
  const std::string fault = reference::compare(expectations, outputs).fault;
  CAPTURE(fault);
  CHECK(fault.empty());
}

constexpr Case kPackedCall{
    .queries = 140, .keys = 140, .dtype = DType::f16, .causal = Causal::bottom_right};

void check_packed_damages(reference::Inputs inputs) {
  inputs["q_starts"] = offsets({0, 20, 50, 100, 120, 140});
  inputs["kv_starts"] = offsets({0, 30, 50, 90, 110, 140});
  for (const Damage& damage : std::vector<Damage>{
           {"q_starts", {-1, 20, 50, 100, 120, 140}, {0, 20}, {0, 30}},
           {"q_starts", {0, 20, 50, 100, 120, 141}, {120, 140}, {110, 140}},
           {"q_starts", {0, 20, kFarOff, -kFarOff, 120, 140}, {20, 120}, {30, 110}},
           {"q_starts", {0, 20, 100, 50, 120, 140}, {20, 120}, {30, 110}},
           {"q_starts", {0, 140, 0, 140, 0, 140}, {0, 140}, {0, 140}},
           {"kv_starts", {0, 30, 50, kFarOff, 110, 140}, {50, 120}, {50, 110}},
           {"kv_starts", {0, 30, 90, 50, 110, 140}, {50, 100}, {30, 110}, {20, 120}}}) {
    check_damage(inputs, damage);
  }
  inputs["kv_lengths"] = offsets({30, 9, 40, 0, 30});
  for (const std::int64_t length : {-kFarOff, std::int64_t{41}})
    check_damage(inputs, {"kv_lengths", {30, 9, length, 0, 30}, {50, 100}, {50, 90}});
}

TEST_CASE("a packed sequence with bad offsets or a bad length gets NaN", "[masks]") {
  const std::string way = GENERATE(as<std::string>(), "usual", "portable", "decode", "sparse");
  CAPTURE(way);
  reference::Inputs inputs = way == "decode" ? kPackedCall.inputs() : kPackedCall.training();
  if (way == "portable" || way == "decode") inputs.options.family = way;
  if (way == "sparse")
    add_mask(inputs, "kv_idx != q_idx + 1000", [](Position /*at*/) { return true; });
  check_packed_damages(inputs);
}

TEST_CASE("a broken sequence gets NaN from the JVP and the double backward", "[tangents]") {
  check_packed_damages(kPackedCall.with_tangents());
}

TEST_CASE("a bad length spoils the gradients of a bias and of sinks", "[masks]") {
  reference::Inputs inputs = Case{.batch = 2, .queries = 20, .keys = 40}.training();
  inputs["kv_lengths"] = offsets({-1, 30});
  inputs["bias"] = HostTensor::random(DType::bf16, {2, 1, GENERATE(1, 20), 40}, 5);
  inputs["sinks"] = floats({0.5F});
  const Tensors outputs = run(inputs);
  const HostTensor& gradient = outputs.at("grad_bias");
  for (std::int64_t i = 0; i < gradient.count(); ++i)
    REQUIRE(std::isnan(gradient.get(i)) == (i < gradient.count() / 2));
  CHECK(std::isnan(outputs.at("grad_sinks").get(0)));
}

TEST_CASE("a sequence with a bad page, start or length gets NaN", "[decode]") {
  const auto [queries, family, splits] = GENERATE(table<std::int64_t, std::string, int>(
      {{1, "", 0}, {70, "decode", 1}, {70, "decode", 3}, {70, "", 0}, {70, "portable", 0}}));
  CAPTURE(queries, family, splits);
  const Case call{.batch = 2,
                  .queries = queries,
                  .heads = 2,
                  .dtype = DType::f16,
                  .causal = Causal::bottom_right};
  reference::Inputs inputs = call.inputs();
  inputs.options.family = family;
  inputs.options.splits = splits;
  add_pages(inputs, 2, 3, 96);
  inputs["page_table"] = HostTensor::of_integers(DType::i32, {2, 3}, {7, 0, 3, 1, -1, 99});
  inputs["kv_lengths"] = offsets({193, 96});
  inputs["kv_starts"] = offsets({0, 0});
  const SomeRows first{0, queries};
  const SomeRows second{queries, 2 * queries};
  for (const Damage& damage :
       std::vector<Damage>{{"page_table", {8, 0, 3, 1, -1, 99}, first},
                           {"page_table", {7, 0, INT32_MIN, 1, -1, 99}, first},
                           {"page_table", {7, 0, 3, -1, -1, 99}, second},
                           {"kv_lengths", {289, 96}, first},
                           {"kv_lengths", {193, -1}, second},
                           {"kv_starts", {0, -1}, second},
                           {"kv_starts", {kFarOff, 0}, first}}) {
    check_damage(inputs, damage);
  }
}

TEST_CASE("a fault in an engine's step spoils only its own sequences", "[serving]") {
  reference::Inputs inputs =
      Case{.queries = 140, .heads = 6, .key_heads = 2, .causal = Causal::bottom_right}.inputs();
  add_pages(inputs, 4, 2, 256);
  inputs["page_table"] = HostTensor::of_integers(DType::i32, {4, 2}, {7, 0, 3, -1, 1, 2, 4, 99});
  inputs["q_starts"] = offsets({0, 100, 101, 104, 130});
  inputs["kv_lengths"] = offsets({260, 96, 500, 26});
  // The first tiles of the first sequence do not reach its second page.
  for (const Damage& damage :
       std::vector<Damage>{{"page_table", {7, 10, 3, -1, 1, 2, 4, 99}, {0, 100}},
                           {"page_table", {7, 0, 3, -1, -5, 2, 4, 99}, {101, 104}},
                           {"kv_lengths", {260, 513, 500, 26}, {100, 101}},
                           {"q_starts", {0, 100, kFarOff, 104, 130}, {100, 104}},
                           {"q_starts", {0, 100, 99, 104, 130}, {0, 104}}}) {
    check_damage(inputs, damage);
  }
}

TEST_CASE("a page that a window has left behind may be anything", "[decode]") {
  reference::Inputs inputs =
      Case{.queries = GENERATE(1, 70), .causal = Causal::bottom_right, .window = {26, 0}}.inputs();
  add_pages(inputs, 1, 8, 16);
  inputs["kv_lengths"] = offsets({128});
  reference::Inputs evicted = inputs;
  evicted["page_table"] = HostTensor::of_integers(DType::i32, {1, 8}, {-1, -1, 2, 3, 4, 5, 6, 7});
  inputs["page_table"] = HostTensor::of_integers(DType::i32, {1, 8}, {0, 1, 2, 3, 4, 5, 6, 7});
  check_closely(inputs, run(evicted));
}

}  // namespace
}  // namespace attnjit::testing
