// Top-k attention in the decode family: each query lists the slots that it sees.

#include <cmath>
#include <cstring>

#include "tests/support/catch.hpp"
#include "tests/support/decode.hpp"

namespace attnjit::testing::key_indices {
namespace {

constexpr std::int64_t kPages = 40;
constexpr std::int64_t kPageSize = 7;

reference::Inputs listing(const Case& sizes, std::int64_t count) {
  reference::Inputs inputs = decoding(sizes);
  inputs.options.causal = Causal::none;
  add_key_indices(inputs, count, kPages, kPageSize);
  return inputs;
}

void set_index(reference::Inputs& inputs, std::int64_t at, std::int32_t slot) {
  std::memcpy(inputs["key_indices"].bytes.data() + at * sizeof slot, &slot, sizeof slot);
}

TEST_CASE("a query sees the slots that it lists, and no holes", "[key_indices]") {
  const std::int64_t count = GENERATE(1, 30, 333);
  reference::Inputs inputs =
      listing({.batch = 2, .queries = 3, .heads = 6, .key_heads = 2, .head_size = 32}, count);
  inputs.options.family = GENERATE("", "decode");
  inputs["sinks"] = floats({0, 1, 2, 3, -4, -INFINITY});
  inputs.options.softcap = 8;
  for (std::int64_t i = 0; i < count; ++i) set_index(inputs, 4 * count + i, INT32_MIN);
  fill_unused_slots(inputs, NAN);
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);

  // A slot past the pool spoils its own query alone.
  set_index(inputs, 2 * count - 1, GENERATE(kPages * kPageSize, INT32_MAX));
  const Tensors spoiled = run(inputs);
  CHECK((std::isnan(spoiled.at("out").get(6 * 32)) &&
         std::isnan(spoiled.at("out").get(12 * 32 - 1))));
  CHECK((rows_of(spoiled, 0, 1) + rows_of(spoiled, 2, 4) ==
         rows_of(outputs, 0, 1) + rows_of(outputs, 2, 4)));
}

TEST_CASE("listed slots may be latent rows, with a scale each", "[key_indices]") {
  if (architecture().capability < 80) {
    WARN("skipped: needs sm_80");
    return;
  }
  reference::Inputs inputs = listing(
      {.queries = 3, .heads = 64, .head_size = 336, .value_size = 272, .values_in_keys = true},
      300);
  quantise(inputs, DType::e5m2, {kPages, kPageSize, 1});
  fill_unused_slots(inputs, NAN);
  check_closely(inputs, run(inputs));
}

TEST_CASE("many heads share one list of latent rows", "[key_indices]") {
  if (!runs_hopper()) {
    WARN("skipped: needs the serving family");
    return;
  }
  reference::Inputs inputs = listing(
      {.queries = 2, .heads = 70, .head_size = 576, .value_size = 512, .values_in_keys = true},
      600);
  inputs.options.family = "serving";
  fill_unused_slots(inputs, NAN);
  check_closely(inputs, run(inputs));
}

}  // namespace
}  // namespace attnjit::testing::key_indices
