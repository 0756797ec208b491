// Latent attention and other wide heads in the decode family, whose warps then divide the columns.

#include <cmath>

#include "tests/support/catch.hpp"
#include "tests/support/decode.hpp"

namespace attnjit::testing::wide_decode {
namespace {

bool decodes_wide_heads() {
  if (architecture().capability < 80) WARN("skipped: needs sm_80");
  return architecture().capability >= 80;
}

reference::Inputs latent(std::int64_t heads, const std::vector<std::int64_t>& q_starts,
                         const std::vector<std::int64_t>& lengths) {
  reference::Inputs inputs = decoding({.queries = q_starts.back(),
                                       .heads = heads,
                                       .head_size = 576,
                                       .value_size = 512,
                                       .values_in_keys = true});
  add_pages(inputs, std::ssize(lengths), 5, 48);
  inputs["q_starts"] = offsets(q_starts);
  inputs["kv_lengths"] = offsets(lengths);
  fill_unused_slots(inputs, NAN);
  return inputs;
}

TEST_CASE("latent attention decodes any number of heads", "[wide_decode]") {
  if (!decodes_wide_heads()) return;
  const std::int64_t heads = GENERATE(20, 64);
  reference::Inputs inputs = latent(heads, {0, 1, 1, 4, 5}, {240, 9, 35, 0});
  check_closely(inputs, run(inputs));

  // As in a trained model, all keys have a part in common, and a few take most of the weight.
  inputs.options.scale = 0.25F;
  refill(inputs["k"], [](auto, std::int64_t column, float x) { return column < 8 ? x + 9 : x; });
  check(inputs, run(inputs));
}

TEST_CASE("a stray page makes all of its latent sequence NaN, and no other", "[wide_decode]") {
  if (!decodes_wide_heads()) return;
  reference::Inputs inputs = latent(64, {0, 2, 3}, {193, 20});
  inputs.options.splits = 1;
  const Tensors before = run(inputs);
  // Only the second query sees this page.
  const std::int32_t stray = 12;
  inputs["page_table"].bytes.replace(4 * sizeof stray, sizeof stray,
                                     reinterpret_cast<const char*>(&stray), sizeof stray);
  const Tensors after = run(inputs);
  std::int64_t numbers = 0;
  for (std::int64_t i = 0; i < std::int64_t{2} * 64 * 512; ++i)
    numbers += std::isnan(after.at("out").get(i)) ? 0 : 1;
  CHECK(numbers == 0);
  CHECK((rows_of(after, 2, 1) == rows_of(before, 2, 1)));
}

TEST_CASE("a latent cache may be quantised", "[wide_decode]") {
  if (!decodes_wide_heads()) return;
  reference::Inputs inputs = latent(16, {0, 1, 3}, {200, 70});
  quantise(inputs, DType::e4m3, {2, 1});
  check_closely(inputs, run(inputs));
}

TEST_CASE("wide heads decode at sizes that their warps cannot divide evenly", "[wide_decode]") {
  if (!decodes_wide_heads()) return;
  const auto [head_size, value_size, schedule] =
      GENERATE(table<std::int64_t, std::int64_t, std::string>(
          {{264, 40, "block_m=64,block_n=16"}, {24, 712, ""}}));
  reference::Inputs inputs = decoding({.batch = 2,
                                       .queries = 9,
                                       .keys = 150,
                                       .heads = 10,
                                       .key_heads = 2,
                                       .head_size = head_size,
                                       .value_size = value_size,
                                       .window = {90, 0}});
  inputs["sinks"] = HostTensor::random(DType::f32, {10}, 1);
  check_closely(inputs, run(inputs, schedule));
}

}  // namespace
}  // namespace attnjit::testing::wide_decode
