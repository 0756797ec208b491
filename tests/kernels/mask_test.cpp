// Bands, sequence layouts and boolean masks, forward and backward.

#include <cmath>

#include "runtime/reference/staged_call.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"

namespace attnjit::testing {
namespace {

using Index = std::int64_t;

reference::Inputs packed(Case call, const std::vector<Index>& q_starts,
                         const std::vector<Index>& kv_starts) {
  reference::Inputs inputs = call.training();
  inputs["q_starts"] = offsets(q_starts);
  inputs["kv_starts"] = offsets(kv_starts);
  return inputs;
}

// docs/masks.md names each of xFormers' classes as one of these pairs.
TEST_CASE("every band over every sequence layout", "[masks]") {
  Case call{.queries = 300, .keys = 400};
  std::tie(call.causal, call.window) = GENERATE(
      std::pair(Causal::none, Window{}), std::pair(Causal::top_left, Window{}),
      std::pair(Causal::bottom_right, Window{}), std::pair(Causal::top_left, Window{40, 0}),
      std::pair(Causal::bottom_right, Window{130, 9}), std::pair(Causal::none, Window{17, 70}),
      std::pair(Causal::none, Window{-1, 3}), std::pair(Causal::none, Window{3, -1}));
  const std::string layout = GENERATE(as<std::string>(), "batched", "packed", "padded", "gappy");
  CAPTURE(call.causal, call.window.left, call.window.right, layout);

  reference::Inputs inputs = call.training();
  if (layout == "packed") inputs = packed(call, {0, 141, 150, 300}, {0, 77, 240, 400});
  if (layout == "padded") inputs = packed(call, {0, 1, 150, 300}, {0, 130, 260, 390});
  if (layout == "gappy") inputs = packed(call, {5, 6, 140, 290}, {3, 140, 190, 400});
  if (layout == "padded" || layout == "gappy") inputs["kv_lengths"] = offsets({130, 31, 129});
  fill_unused_slots(inputs, NAN);
  check_closely(inputs, run(inputs));
}

TEST_CASE("unused slots change no bit of any result", "[masks]") {
  auto inputs =
      Case{.batch = 4, .queries = 1, .keys = 128, .heads = 2, .causal = Causal::bottom_right}
          .training();
  inputs["kv_lengths"] = offsets({32, 64, 96, 48});
  fill_unused_slots(inputs, 0);
  const Tensors with_zeros = run(inputs);
  check_closely(inputs, with_zeros);
  fill_unused_slots(inputs, NAN);
  CHECK(same_bits(with_zeros, run(inputs)));
}

TEST_CASE("sequences with no queries or no keys", "[masks]") {
  const std::vector<Index> sparse{0, 0, 70, 128, 128};
  const std::vector<Index> full{0, 50, 120, 200, 256};
  for (const auto& inputs :
       {packed({.queries = 128, .keys = 256, .head_size = 256}, sparse, full),
        packed({.queries = 256, .keys = 128, .head_size = 256}, full, sparse)}) {
    check_closely(inputs, run(inputs));
  }
  const auto no_sequence = packed({.queries = 9, .keys = 9}, {4}, {4});
  check(no_sequence, run(no_sequence));
}

TEST_CASE("more sequences than the listing kernel has threads for at once", "[masks]") {
  std::vector<Index> starts{0};
  for (Index i = 0; i < 270; ++i) starts.push_back(starts.back() + (i % 30 == 0 ? i : 0));
  const auto inputs =
      packed({.queries = starts.back(), .keys = starts.back(), .causal = Causal::top_left}, starts,
             starts);
  check_closely(inputs, run(inputs));
}

TEST_CASE("a window of four keys has a left reach of three", "[masks]") {
  auto inputs =
      Case{.queries = 130, .keys = 130, .causal = Causal::top_left, .window = {3, 0}}.inputs();
  refill(inputs["q"], [](Index, Index, float) { return 0.F; });
  refill(inputs["v"], [](Index key, Index, float) { return static_cast<float>(key); });
  const HostTensor out = run(inputs).at("out");
  for (Index i = 3; i < 130; ++i) REQUIRE(out.get(i * 64) == static_cast<float>(i) - 1.5F);
}

TEST_CASE("boolean masks, with rows that see nothing", "[masks]") {
  auto inputs = Case{.batch = 2, .queries = 8, .keys = 8, .heads = 2}.training();
  inputs["mask"] = booleans({8, 8}, [](Index i, Index j) { return i < 4 && j < 4; });
  inputs["key_mask"] = booleans({2, 8}, [](Index batch, Index j) { return j != batch; });
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  CHECK(outputs.at("lse").get(4) == -INFINITY);
  CHECK(outputs.at("out").get(Index{4} * 128) == 0);
  CHECK(outputs.at("grad_q").get(Index{4} * 128) == 0);
}

// The emulator, or compute-sanitizer, reports any access out of bounds.
TEST_CASE("bad offsets keep kernels in bounds, and the check reports them", "[masks]") {
  constexpr Index kHuge = 2'000'000'000;
  const auto run_and_check = [](reference::Inputs inputs) {
    inputs["bias"] = HostTensor::random(DType::bf16, {140, 140}, 5);
    reference::StagedCall staged(inputs);
    staged.run();
    return message_of<std::invalid_argument>([&] { check_sequences(staged.call); });
  };
  const Case call{.queries = 140, .keys = 140, .causal = Causal::bottom_right};
  CHECK_THAT(
      run_and_check(packed(call, {0, 90, 50, 140}, {0, 9, 70, 140})),
      contains("q_starts: expected offsets that never decrease, found 50 after 90 at index 2"));
  CHECK_THAT(run_and_check(packed(call, {0, 70, 140}, {-kHuge, 70, kHuge})),
             contains("kv_starts: expected offsets from 0 to 140"));
  // More tiles than the list has room for.
  const std::vector<Index> zigzag{0, 140, 0, 140, 0, 140, 0, 140, 0, 140, 0, 140};
  CHECK_THAT(run_and_check(packed(call, zigzag, zigzag)), contains("never decrease"));

  for (const Index length : {-kHuge, Index{71}, kHuge}) {
    auto inputs = packed(call, {0, 70, 140}, {0, 70, 140});
    inputs["kv_lengths"] = offsets({70, length});
    CHECK_THAT(run_and_check(inputs), contains("kv_lengths: expected a length from 0 to 70"));
  }
}

}  // namespace
}  // namespace attnjit::testing
