// A finite key mask, and a bias that many entries share.

#include <fmt/format.h>

#include <cmath>

#include "runtime/cuda/driver.hpp"
#include "runtime/reference/staged_call.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"

namespace attnjit::testing {
namespace {

using Index = std::int64_t;

constexpr float kMasked = -1e9;

// [batch, length, groups, heads, size], with a key mask for each group and a bias for all groups.
reference::Inputs folded(Index batch, Index groups, Index heads, Index length,
                         DType dtype = DType::bf16) {
  reference::Inputs inputs{{}, {.masked_score = kMasked}};
  for (const char* const name : {"q", "k", "v", "grad_out"}) {
    inputs[name] =
        HostTensor::random(dtype, {batch, length, groups, heads, 32}, inputs.tensors.size());
  }
  inputs["bias"] = HostTensor::random(dtype, {batch, 1, heads, length, length}, 9);
  inputs["key_mask"] = booleans({batch, groups, length},
                                [](Index group, Index key) { return (group + key) % 7 != 0; });
  return inputs;
}

void check_family(const reference::Inputs& inputs) {
  const Attention call = reference::describe(inputs);
  CHECK((explain(call).family == "pair") == runs_hopper());
  for (const Explanation& kernel : explain_backward(call))
    CHECK((kernel.family == "pair") == runs_hopper());
}

// A schedule that names a pass makes a call run it, whatever would be faster for so few heads.
constexpr const char* kFused = "dqkvbias.tile_stages=2";
constexpr const char* kSeparate = "dq.stages=2";

void check_both_backwards(const reference::Inputs& inputs) {
  for (const char* const schedule : {kFused, kSeparate})
    check_closely(inputs, run(inputs, schedule));
}

// As in trained models: the keys share a large part, and one key dominates some rows.
void make_like_trained(reference::Inputs& inputs) {
  refill(inputs["k"], [](Index, Index column, float x) { return column % 3 == 0 ? x + 12 : x; });
  refill(inputs["bias"], [](Index row, Index key, float x) { return key == 3 * row ? 9 : 2 * x; });
}

TEST_CASE("one kernel gives every gradient of short keys, from one block or two", "[pair]") {
  const auto [queries, keys] =
      GENERATE(std::pair(256, 256), std::pair(330, 140), std::pair(70, 50));
  auto inputs = Case{.batch = 9, .queries = queries, .keys = keys, .head_size = 32}.training();
  inputs["bias"] = HostTensor::random(DType::bf16, {1, 1, queries, keys}, 9);
  inputs["key_mask"] =
      booleans({9, keys}, [](Index entry, Index key) { return entry != 4 && key % 7 != 0; });
  inputs.options.masked_score = kMasked;
  const Tensors outputs = run(inputs, kFused);
  check_closely(inputs, outputs);
  CHECK(same_bits(outputs, run(inputs, "dqkvbias.stages=2,dqkvbias.tile_stages=1")));

  make_like_trained(inputs);
  inputs["grad_lse"] = HostTensor::random(DType::f32, {9, 1, queries}, 9);
  check(inputs, run(inputs, kFused));
}

TEST_CASE("short keys fuse the backward, unless the heads are few", "[pair]") {
  const auto is_fused = [](Index entries, Index length) {
    const auto inputs = folded(1, entries, 1, length);
    const Explanation first = explain_backward(reference::describe(inputs)).front();
    return first.kernel.starts_with("attnjit_dqkvbias");
  };
  CHECK(is_fused(2, 40) == runs_hopper());
  CHECK(is_fused(200, 136) == runs_hopper());
  CHECK_FALSE(is_fused(2, 136));
  CHECK_FALSE(is_fused(2, 264));
}

TEST_CASE("short keys have the right gradients beside an output in f32", "[pair]") {
  auto inputs = folded(1, 2, 1, 40);
  inputs.options.out.dtype = DType::f32;
  for (const char* const schedule : {"", kFused}) check_closely(inputs, run(inputs, schedule));
}

TEST_CASE("a gradient that nobody wants is left out, and the others stay right", "[pair]") {
  const Index keys = GENERATE(140, 264);
  const std::string unwanted = GENERATE("grad_q", "grad_k", "grad_bias");
  if (keys > 256 && unwanted != "grad_q") return;  // those leave the kernels as they are
  const auto inputs = folded(1, 2, 1, keys);
  const Tensors whole = run(inputs, kFused);
  reference::StagedCall staged(inputs);
  staged.call.schedule = kFused;
  Gradients& wanted = staged.gradients;
  (unwanted == "grad_q" ? wanted.q : unwanted == "grad_k" ? wanted.k : wanted.bias) = {};
  staged.run();
  Tensors outputs = staged.outputs();
  CHECK(std::isnan(outputs.at(unwanted).get(0)));
  outputs.at(unwanted) = whole.at(unwanted);
  check_closely(inputs, outputs);
  // Without dQ, the separate kernel adds dS to the bias's gradient before it is rounded to f32.
  if (keys <= 256) CHECK(same_bits(outputs, whole));
}

TEST_CASE("a sink with nearly all the weight leaves dQ right in every chunk of keys", "[pair]") {
  reference::Inputs inputs = folded(1, 2, 1, 264);
  refill(inputs["k"], [](Index, Index column, float x) { return column % 3 == 0 ? x + 12 : x; });
  inputs["sinks"] = floats({20, 40});
  inputs["sinks"].sizes = {2, 1};
  inputs["grad_lse"] = HostTensor::random(DType::f32, {1, 2, 1, 264}, 9);
  check(inputs, run(inputs));
}

TEST_CASE("a row whose keys are all masked gets the mean of their values", "[pair]") {
  constexpr Index kLength = 40;
  constexpr Index kGroupElements = Index{4} * 32;
  constexpr Index kMaskedGroup = 5;
  auto inputs = folded(1, 8, 4, kLength);
  inputs["key_mask"] =
      booleans({1, 8, kLength}, [](Index group, Index) { return group != kMaskedGroup; });
  check_family(inputs);
  const Tensors outputs = run(inputs, GENERATE(kFused, kSeparate));
  check_closely(inputs, outputs);

  for (const auto& [result, source] : {std::pair("out", "v"), {"grad_v", "grad_out"}}) {
    double worst = 0;
    for (Index column = 0; column < kGroupElements; ++column) {
      const auto at = [&](Index row) { return (row * 8 + kMaskedGroup) * kGroupElements + column; };
      double mean = 0;
      for (Index row = 0; row < kLength; ++row) mean += inputs[source].get(at(row)) / kLength;
      for (Index row = 0; row < kLength; ++row)
        worst = std::max(worst, std::abs(outputs.at(result).get(at(row)) - mean));
    }
    CAPTURE(result);
    CHECK(worst < 0x1p-8);
  }
}

TEST_CASE("a padded crop's masked slices keep what rounding leaves of their scores", "[pair]") {
  constexpr Index kLength = 60;
  auto inputs = folded(1, 11, 1, kLength);
  inputs["bias"] = HostTensor::random(DType::f32, {1, 1, 1, kLength, kLength}, 9);
  inputs["key_mask"] =
      booleans({1, 11, kLength}, [](Index group, Index key) { return group < 3 && key < 50; });
  check_family(inputs);
  check_both_backwards(inputs);

  // Floats near -1e9 are 64 apart. One product outlasts that rounding, and then one bias.
  const auto element = [](Index row, Index group) { return (row * 11 + group) * 32; };
  inputs["q"].set(element(5, 9), 24);
  inputs["k"].set(element(56, 9), 16);
  check_both_backwards(inputs);
  inputs["bias"].set(7 * kLength + 58, 60);
  check_both_backwards(inputs);
}

TEST_CASE("each batch entry keeps its own bias, shared by its groups or flattened", "[pair]") {
  const auto shared = folded(2, 4, 4, 48);
  check_family(shared);
  check_closely(shared, run(shared));

  auto flattened =
      Case{.batch = 8, .queries = 48, .keys = 48, .heads = 4, .key_heads = 4, .head_size = 32}
          .training();
  flattened["bias"] = HostTensor::random(DType::bf16, {8, 4, 48, 48}, 9);
  CHECK(explain(reference::describe(flattened)).family != "pair");
  check_closely(flattened, run(flattened));
}

TEST_CASE("a bias of any type and alignment, summed over slices in a fixed order", "[pair]") {
  const DType bias_type = GENERATE(DType::bf16, DType::f32);
  auto inputs = folded(13, 2, 1, 37);
  inputs["bias"] = HostTensor::random(bias_type, {1, 2, 1, 37, 37}, 9);
  check_family(inputs);
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  CHECK(same_bits(outputs, run(inputs)));
}

TEST_CASE("small windows sum their bias's gradient in one part or in many", "[pair]") {
  const auto [windows, length] = GENERATE(std::pair(3, 40), std::pair(41, 49));
  auto inputs =
      Case{.batch = windows, .queries = length, .keys = length, .head_size = 32}.training();
  inputs["bias"] = HostTensor::random(DType::bf16, {1, 1, length, length}, 9);
  check_family(inputs);
  const std::string schedule = GENERATE(kFused, kSeparate);
  const Tensors outputs = run(inputs, schedule);
  check_closely(inputs, outputs);
  CHECK(same_bits(outputs, run(inputs, schedule)));
}

TEST_CASE("the short cut is redone wherever it overflows, underflows or meets a NaN", "[pair]") {
  auto inputs =
      Case{.batch = 3, .queries = 200, .keys = 72, .head_size = 32, .scale = 1}.training();
  inputs["key_mask"] = booleans({3, 72}, [](Index, Index key) { return key % 5 != 0; });
  inputs.options.masked_score = kMasked;
  HostTensor& bias = inputs["bias"] = HostTensor::random(DType::bf16, {1, 1, 200, 72}, 9);
  refill(inputs["q"], [](Index, Index, float x) { return x / 4; });
  const std::map<Index, float> shifts{
      {40, 90}, {70, -40}, {100, 3000}, {130, -3000}, {170, -HUGE_VALF}};
  for (const auto& [row, shift] : shifts) {
    for (Index i = row * 72; i < (row + 1) * 72; ++i) bias.set(i, bias.get(i) + shift);
  }
  check(inputs, run(inputs));
  check(inputs, run(inputs, kSeparate));

  inputs.tensors.erase("grad_out");
  refill(inputs["v"], [](Index, Index, float x) { return std::copysign(3e38F, x); });
  bias.set(Index{3} * 72 + 1, NAN);
  check(inputs, run(inputs));
}

TEST_CASE("dQ is carried through several chunks of keys, also beside masked entries", "[pair]") {
  auto inputs = Case{.batch = 9, .queries = 33, .keys = 530, .head_size = 24}.training();
  inputs["bias"] = HostTensor::random(DType::bf16, {1, 1, 33, 530}, 9);
  inputs["key_mask"] =
      booleans({9, 530}, [](Index entry, Index key) { return entry != 4 && key % 7 != 0; });
  inputs.options.masked_score = kMasked;
  check_family(inputs);
  check_closely(inputs, run(inputs));
}

TEST_CASE("nothing of a hidden key's bias or k reaches a result", "[pair]") {
  auto inputs = folded(1, 3, 1, 40);
  inputs.options.masked_score.reset();
  inputs["key_mask"] = booleans({1, 3, 40}, [](Index, Index key) { return key != 3; });
  inputs["bias"].set(3, HUGE_VALF);
  inputs["bias"].set(40 + 3, NAN);
  check_family(inputs);
  check_both_backwards(inputs);

  inputs.tensors.erase("grad_out");
  inputs["k"].set(Index{3} * 3 * 32, NAN);
  check_closely(inputs, run(inputs));
}

TEST_CASE("a block with more items than flags finds the masked ones, and those to redo", "[pair]") {
  constexpr Index kEntries = 1100;
  auto inputs = Case{.batch = kEntries, .queries = 32, .keys = 8, .head_size = 8}.training();
  inputs["bias"] = HostTensor::random(DType::bf16, {1, 1, 32, 8}, 9);
  inputs["key_mask"] =
      booleans({kEntries, 8}, [](Index entry, Index) { return entry != kEntries - 9; });
  inputs.options.masked_score = kMasked;
  for (const char* const name : {"q", "k"})
    inputs[name].set(inputs[name].sizes[1] * 8 * (kEntries - 30), 64);
  check_closely(inputs, run(inputs, kSeparate));
}

// ptxas 13.0 overwrote such rows within the loop. Only a GPU can show that.
TEST_CASE("resident rows stay in registers when all products have the same shape", "[pair]") {
  if (!runs_hopper() || runtime::driver().emulated) {
    WARN("skipped: needs a Hopper GPU");
    return;
  }
  const int size = GENERATE(32, 64);
  const std::string family = GENERATE("pair", "hopper");
  auto inputs = Case{.batch = 2, .head_size = size}.training();
  inputs["key_mask"] = booleans({2, 300}, [](Index, Index key) { return key % 5 != 0; });
  inputs.options.masked_score = kMasked;
  inputs.options.family = family;
  std::string schedule;
  for (const char* const pass : {"", "dq.", "dkv."}) {
    schedule += fmt::format("{0}block_m=128,{0}block_n={1},{0}tile_in_registers=1,", pass, size);
    if (family == "pair")
      schedule += fmt::format("{0}step_n={1},{0}entries=1,{0}warp_entries=1,", pass, size);
  }
  check_closely(inputs, run(inputs, schedule));
}

TEST_CASE("a masked score is a number like any other, at any scale", "[pair]") {
  auto inputs = folded(1, 3, 1, 40);
  for (const auto& [masked, scale] :
       {std::pair(-2.F, 0.2F), {-1e4F, -0.2F}, {kMasked, 0.F}, {-3e38F, 1e-3F}}) {
    CAPTURE(masked, scale);
    inputs.options.masked_score = masked;
    inputs.options.scale = scale;
    check(inputs, run(inputs));
    check(inputs, run(inputs, kSeparate));
  }
  for (const float refused : {1.F, NAN}) {
    inputs.options.masked_score = refused;
    CHECK_THROWS_WITH(explain(reference::describe(inputs)), contains("masked_score: expected"));
  }
}

TEST_CASE("the other families give the same results", "[pair]") {
  const auto [dtype, family] = GENERATE(std::pair(DType::f32, ""), std::pair(DType::f16, "hopper"));
  if (dtype == DType::f16 && !runs_hopper()) {
    WARN("skipped: needs the Hopper family");
    return;
  }
  auto inputs = folded(1, 3, 2, 40, dtype);
  inputs["key_mask"] =
      booleans({1, 3, 40}, [](Index group, Index key) { return group != 1 && key % 3 != 0; });
  inputs.options.family = family;
  check_closely(inputs, run(inputs));
}

TEST_CASE("memory grows with the square of the length, whatever the number of rows", "[pair]") {
  const auto bytes = [](Index rows, Index length) {
    const Input matrices{nullptr, DType::bf16, {rows, length, 4, 32}};
    const Output gradient{nullptr, DType::bf16, matrices.sizes};
    const Dims scores{1, 4, length, length};
    Attention call{
        .q = matrices, .k = matrices, .v = matrices, .bias = {nullptr, DType::bf16, scores}};
    call.statistics = {nullptr, DType::f32, {rows, 4, length, 2}};
    return workspace_bytes(
        call, {.out = matrices, .q = gradient, .bias = {nullptr, DType::bf16, scores}});
  };
  for (const Index length : {256, 585, 3000}) {
    // Each query has its terms, and its dQ in f32.
    const std::size_t of_rows = length * 4 * (length + 15) * (16 + 32 * sizeof(float));
    CHECK(bytes(length, length) <=
          of_rows + std::max<std::size_t>(80 << 20, 4 * length * (length + 31) * 6));
  }
}

}  // namespace
}  // namespace attnjit::testing
