// Mask tensors, which kernels read through a summary: boolean and additive, matrices and key masks.

#include <cfloat>
#include <cmath>

#include "runtime/launch/backward/backward.hpp"
#include "runtime/plan/dispatch.hpp"
#include "runtime/plan/passes.hpp"
#include "runtime/plan/variant_of.hpp"
#include "runtime/reference/staged_call.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/draws.hpp"

namespace attnjit::testing {
namespace {

using Index = std::int64_t;
using Pattern = std::function<bool(Index plane, Index query, Index key)>;

constexpr float kLowestBf16 = -0x1.fep127F;

// As model code makes them, with a length and a reach for each plane.
Pattern model_pattern(Draws& draws, Index queries, Index keys) {
  const Index kind = draws.between(0, 5);
  const Index reach = draws.between(1, 150);
  const std::uint64_t salt = draws.word();
  return [=](Index plane, Index i, Index j) {
    const auto length = static_cast<Index>((salt >> plane % 8 * 7) % (keys + 1));
    const Index own = i + keys - queries;
    const std::array shown{j < length,
                           j <= own && j < length,
                           j <= own && j >= length,
                           j <= own && (j > own - reach || j < 4),
                           i / reach == j / reach,
                           (i / 50 * 7 + j / 70 * 3 + plane) % 4 == 0};
    return shown.at(kind);
  };
}

// `lowered` is an additive mask's addend, or zero for a boolean one.
HostTensor mask_of(const Dims& sizes, DType dtype, float lowered, const Pattern& shows) {
  HostTensor mask = HostTensor::unwritten(lowered == 0 ? DType::boolean : dtype, sizes);
  for (Index i = 0; i < mask.count(); ++i) {
    const bool is_shown = shows(i / sizes[3] / sizes[2], i / sizes[3] % sizes[2], i % sizes[3]);
    if (lowered == 0) {
      mask.bytes[i] = is_shown ? 1 : 0;
    } else {
      mask.set(i, is_shown ? 0 : lowered);
    }
  }
  return mask;
}

void add_mask_tensor(reference::Inputs& inputs, const Dims& sizes, float lowered,
                     const Pattern& shows) {
  inputs[lowered == 0 ? "mask" : "bias"] = mask_of(sizes, inputs["q"].dtype, lowered, shows);
}

TEST_CASE("models' masks of any size and broadcast, as booleans and as addends", "[masks]") {
  const int seed = GENERATE(range(0, 24));
  Draws draws(seed);
  Case call{.batch = 2, .queries = draws.between(65, 330), .heads = 2, .seed = draws.word() % 99};
  call.keys = seed % 2 == 0 ? 8 * draws.between(33, 70) : draws.between(257, 560);
  call.key_heads = draws.between(1, 2);
  const float lowered = std::array{0.F, 0.F, kLowestBf16, -1e4F, -INFINITY, -1e9F}.at(seed / 2 % 6);
  const Dims sizes{draws.size_or_one(2), lowered == 0 ? draws.between(1, 2) : 1,
                   draws.size_or_one(call.queries),
                   lowered == 0 && draws.one_in(6) ? 1 : call.keys};
  CAPTURE(seed, call.queries, call.keys, lowered, sizes[0], sizes[1], sizes[2], sizes[3]);
  reference::Inputs inputs = call.training();
  add_mask_tensor(inputs, sizes, lowered, model_pattern(draws, call.queries, call.keys));
  check(inputs, run(inputs));
}

// How often a backward of this call launches the helper.
std::ptrdiff_t summaries_in_backward(const reference::StagedCall& staged) {
  const runtime::Shape shape(staged.call);
  const runtime::ContextScope context;
  const runtime::Device& device = runtime::device(context.ordinal());
  const runtime::Plan plan(device, variant_of(shape, device.architecture),
                           length_class(shape).bucket, runtime::overrides_of(staged.call));
  const runtime::GradientViews gradients(staged.gradients, shape);
  std::vector<runtime::LoggedLaunch> log;
  enqueue_backward(plan, {staged.call, shape}, gradients,
                   {shape, gradients, plan.variant.layout(), false, staged.call.workspace.data},
                   runtime::backward_passes(plan.variant, {}), runtime::Queue(nullptr, &log));
  runtime::driver().check(runtime::driver().stream_synchronize(nullptr), "run the call");
  return std::count_if(log.begin(), log.end(), [](const runtime::LoggedLaunch& launch) {
    return launch.loaded.kernel.variant.pass == generator::Pass::summarise_mask;
  });
}

TEST_CASE("a backward reuses the forward's summary, with the same bits", "[masks][summary]") {
  const auto [lowered, rows, from_lse] =
      GENERATE(std::tuple(0.F, 70, false), std::tuple(0.F, 1, true), std::tuple(-1e4F, 70, false),
               std::tuple(kLowestBf16, 70, true));
  CAPTURE(lowered, rows, from_lse);
  reference::Inputs inputs = Case{.batch = 2, .keys = 512}.training();
  // The first row has no key, so with an addend the LSE alone cannot restore its statistics.
  add_mask_tensor(inputs, {2, 1, rows, 512}, lowered,
                  [](Index entry, Index i, Index j) { return j < 5 * i + 99 * entry; });
  reference::StagedCall kept(inputs);
  reference::StagedCall again(inputs);
  if (from_lse) kept.call.statistics = again.call.statistics = {};
  kept.run();
  again.reserve_workspace();
  forward(again.call);
  backward(again.call, again.gradients);
  check(inputs, kept.outputs());
  CHECK(same_bits(kept.outputs(), again.outputs()));
  CHECK(kept.call.workspace.bytes < again.call.workspace.bytes);
  if (from_lse) return;
  CHECK(summaries_in_backward(kept) == 0);
  CHECK(summaries_in_backward(again) == 1);
}

TEST_CASE("room for a summary is checked, and unused where nothing is gained", "[summary]") {
  reference::Inputs inputs = Case{.keys = 512}.training();
  CHECK(mask_summary_bytes(reference::describe(inputs)) == 0);
  add_mask_tensor(inputs, {1, 1, 70, 512}, 0, [](Index, Index i, Index j) { return j < 5 * i; });
  reference::StagedCall staged(inputs);
  staged.reserve_workspace();
  const auto bytes = static_cast<Index>(mask_summary_bytes(staged.call));
  const DeviceBuffer memory(bytes + 16);
  const auto refuses = [&](const Output& room, const char* phrase) {
    staged.call.mask_summary = room;
    CHECK_THROWS_WITH(forward(staged.call), contains("mask_summary") && contains(phrase));
    CHECK_THROWS_WITH(backward(staged.call, staged.gradients), contains(phrase));
  };
  refuses({memory.data(), DType::i8, {bytes - 1}}, "as mask_summary_bytes gives");
  refuses({memory.data(), DType::i8, {1, bytes}}, "the shape [bytes]");
  refuses({memory.data(), DType::i32, {bytes}}, "the type i8");
  refuses({static_cast<char*>(memory.data()) + 8, DType::i8, {bytes}}, "16");
  refuses({staged.call.workspace.data, DType::i8, {bytes}}, "workspace");

  // A forward that decodes reads no summary, so the backward must make its own.
  inputs = Case{.queries = 1, .keys = 512}.training();
  add_mask_tensor(inputs, {1, 1, 1, 512}, 0, [](Index, Index, Index j) { return j < 99; });
  reference::StagedCall decoding(inputs);
  REQUIRE(mask_summary_bytes(decoding.call) == 0);
  decoding.call.mask_summary = {memory.data(), DType::i8, {bytes}};
  decoding.reserve_workspace();
  forward(decoding.call);
  backward(decoding.call, decoding.gradients);
  check(inputs, decoding.outputs());
}

TEST_CASE("blocks that a mask hides are never read", "[masks]") {
  const float lowered = GENERATE(0.F, kLowestBf16, -INFINITY);
  const Index rows = GENERATE(1, 70);
  CAPTURE(lowered, rows);
  // The first and the last keys are padding, and those in the middle a gap.
  const auto is_kept = [](Index key) { return key / 128 == 1 || key / 128 == 4; };
  reference::Inputs inputs = Case{.keys = 768}.inputs();
  inputs.options.splits = 1;  // a split may start in the gap
  add_mask_tensor(inputs, {1, 1, rows, 768}, lowered,
                  [&](Index, Index, Index j) { return is_kept(j); });
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  refill(inputs["v"], [&](Index key, Index, float old) { return is_kept(key) ? old : NAN; });
  CHECK(same_bits(outputs, run(inputs)));
}

TEST_CASE("a lowered key counts if its score makes up for the addend", "[masks]") {
  // The search for a bound looks at the mask's first and last rows alone.
  const Index first_lowered_row = GENERATE(0, 1);
  reference::Inputs inputs = Case{.keys = 512}.training();
  add_mask_tensor(inputs, {1, 1, 70, 512}, -1e4F, [&](Index, Index i, Index j) {
    return j < 128 || i < first_lowered_row || i >= 70 - first_lowered_row;
  });
  refill(inputs["q"], [](Index, Index column, float old) { return column == 0 ? 128 : old; });
  refill(inputs["k"], [](Index key, Index column, float old) {
    return column != 0 ? old : key == 400 ? 1024 : 0;
  });
  const Tensors outputs = run(inputs);
  check(inputs, outputs);
  CHECK(outputs.at("out").get(Index{5} * 64) == inputs["v"].get(Index{400} * 64));
}

TEST_CASE("a row whose band has none but lowered keys keeps their mean", "[masks]") {
  reference::Inputs inputs =
      Case{.queries = 272, .keys = 272, .causal = Causal::top_left}.training();
  add_mask_tensor(inputs, {1, 1, 272, 272}, kLowestBf16,
                  [](Index, Index, Index j) { return j >= 130; });
  const Tensors outputs = run(inputs, "block_m=128");
  check(inputs, outputs);
  double mean = 0;
  for (Index key = 0; key < 100; ++key) mean += inputs["v"].get(key * 64) / 100;
  CHECK(std::abs(outputs.at("out").get(Index{99} * 64) - mean) < 2e-3);
}

TEST_CASE("a key mask under any scale, with an entry that is all padding", "[masks][summary]") {
  const float scale = GENERATE(0.125F, -0.125F, 0.F);
  reference::Inputs inputs = Case{.batch = 3, .keys = 400, .heads = 2, .scale = scale}.training();
  inputs["key_mask"] = booleans({3, 400}, [](Index entry, Index j) { return j < 190 * entry; });
  const Tensors outputs = run(inputs);
  check(inputs, outputs);
  CHECK(outputs.at("lse").get(0) == -INFINITY);
}

TEST_CASE("a mask of no queries, or of no keys", "[masks]") {
  const auto [queries, keys] =
      GENERATE(std::pair<Index, Index>(0, 40), std::pair<Index, Index>(40, 0));
  reference::Inputs inputs = Case{.queries = queries, .keys = keys}.training();
  inputs["mask"] = booleans({1, 1}, [](Index, Index) { return true; });
  check(inputs, run(inputs));
}

TEST_CASE("an invariant call's bits do not go by what its rows of padding see", "[masks]") {
  const auto with_padding_rows = [](bool see_all) {
    reference::Inputs inputs = Case{.queries = 384, .keys = 384}.inputs();
    inputs.options.batch_invariant = true;
    inputs["mask"] = booleans({384, 384}, [&](Index i, Index j) {
      return i < 288 ? j <= i && j > i - 60 : see_all && j < 288;
    });
    return run(inputs).at("out").bytes.substr(0, Index{288} * 64 * 2);
  };
  CHECK((with_padding_rows(false) == with_padding_rows(true)));
}

}  // namespace
}  // namespace attnjit::testing
