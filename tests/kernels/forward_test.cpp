// Shapes, layouts and schedules, against the reference.

#include <algorithm>
#include <cmath>
#include <random>

#include "generator/spec/buckets.hpp"
#include "runtime/plan/dispatch.hpp"
#include "runtime/reference/staged_call.hpp"
#include "templates/abi/arguments.h"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/shipped.hpp"

namespace attnjit::testing {
namespace {

TEST_CASE("every shipped kernel matches the reference", "[forward]") {
  for (generator::Variant variant : testing::plain_variants()) {
    std::string previous;
    for (int bucket = 0; bucket < generator::bucket_count(); ++bucket) {
      variant.architecture = architecture();
      const std::string schedule =
          generate(variant, bucket, runtime::overrides_of({})).schedule_text();
      if (std::exchange(previous, schedule) == schedule) continue;
      CAPTURE(name_of(variant.band), generator::name_of(variant.dtype), variant.head_size,
              schedule);
      const bool causal = variant.band == generator::BandKind::causal;
      // More tiles than the emulator has blocks, and more key blocks than stages.
      const auto inputs = Case{.queries = 270,
                               .keys = 333,
                               .heads = 3,
                               .head_size = variant.head_size,
                               .value_size = variant.value_size,
                               .dtype = variant.dtype,
                               .causal = causal ? Causal::bottom_right : Causal::none}
                              .inputs();
      check_closely(inputs, run(inputs, schedule));
    }
  }
}

TEST_CASE("lengths at the edges of tiles", "[forward]") {
  const Causal causal = GENERATE(Causal::none, Causal::top_left, Causal::bottom_right);
  const std::int64_t queries = GENERATE(1, 64, 65, 128, 129);
  const std::int64_t keys = GENERATE(0, 1, 127, 128, 129, 257);
  CAPTURE(causal, queries, keys);
  const auto inputs = Case{.queries = queries, .keys = keys, .causal = causal}.inputs();
  check_closely(inputs, run(inputs));
}

TEST_CASE("a call with no output does nothing", "[forward]") {
  for (const Case& empty :
       {Case{.batch = 0}, Case{.queries = 0}, Case{.heads = 0, .key_heads = 0}}) {
    CHECK(run(empty.inputs()).at("out").count() == 0);
  }
}

TEST_CASE("every tile is visited, however many there are for each block", "[forward]") {
  const std::int64_t heads = GENERATE(1, 2, 3, 5, 7, 11, 18);
  const std::int64_t queries = GENERATE(100, 300, 600, 800);
  CAPTURE(heads, queries);
  const auto inputs =
      Case{.queries = queries, .keys = 9, .heads = heads, .causal = Causal::top_left}.inputs();
  check_closely(inputs, run(inputs));
}

TEST_CASE("short keys get a tall tile only if the queries fill it, and the tiles the GPU",
          "[forward]") {
  const std::int64_t queries = GENERATE(128, 129);
  const auto inputs = Case{.queries = queries, .keys = 77, .head_size = 64}.inputs();
  check_closely(inputs, run(inputs));
  const std::string schedule = explain(reference::describe(inputs)).schedule;
  if (!runs_hopper()) return;
  CHECK(schedule.starts_with("block_m=128"));
  const auto many = Case{.batch = 100, .queries = queries, .keys = 77, .head_size = 64}.inputs();
  CHECK(explain(reference::describe(many)).schedule.starts_with("block_m=128") == (queries == 128));
}

TEST_CASE("division by multiplication is exact", "[forward]") {
  std::mt19937 engine(1);
  for (int i = 0; i < 10'000; ++i) {
    const std::uint32_t value = std::max<std::uint32_t>(1, engine() >> (1 + i % 31));
    const kernel::Divisor divisor = kernel::divisor_of(value);
    const std::uint32_t multiple = 0x7fffffffU / value * value;
    for (const std::uint32_t n : {0U, value - 1, value, multiple - 1, multiple, 0x7fffffffU}) {
      const auto high = static_cast<std::uint32_t>(std::uint64_t{n} * divisor.multiplier >> 32);
      REQUIRE((high + n) >> divisor.shift == n / value);
    }
  }
}

TEST_CASE("a stride of zero repeats keys and values", "[forward]") {
  const auto inputs = Case{.heads = 3}.inputs();
  reference::StagedCall staged(inputs);
  for (Input* const tensor : {&staged.call.k, &staged.call.v}) {
    tensor->sizes[2] = 3;
    tensor->strides = {0, 64, 0, 1};
  }
  forward(staged.call);
  check_closely(inputs, staged.outputs());
}

TEST_CASE("the LSE is optional, and results repeat bit for bit", "[forward]") {
  const auto inputs = Case{.heads = 2}.inputs();
  reference::StagedCall staged(inputs);
  staged.call.lse = {};
  forward(staged.call);
  CHECK((staged.outputs().at("out").bytes == run(inputs).at("out").bytes));
  CHECK(std::isnan(staged.outputs().at("lse").get(0)));
}

// A peer keyed its kernels on neither, so a second call ran the first one's. Each order has its
// own schedule, and so starts with nothing loaded.
TEST_CASE("one shape with other strides or another type gets the right kernel", "[forward]") {
  const bool reversed = GENERATE(false, true);
  for (const bool interleaved : {reversed, !reversed}) {
    for (const bool half : {reversed, !reversed}) {
      CAPTURE(reversed, interleaved, half);
      const auto inputs =
          Case{.heads = 2, .key_heads = 2, .dtype = half ? DType::f16 : DType::bf16}.inputs();
      constexpr std::size_t kRowBytes = 128;
      std::string both;
      for (std::size_t at = 0; at < inputs["k"].bytes.size(); at += kRowBytes) {
        both += inputs["k"].bytes.substr(at, kRowBytes) + inputs["v"].bytes.substr(at, kRowBytes);
      }
      const DeviceBuffer buffer(both.data(), both.size());
      reference::StagedCall staged(inputs);
      if (interleaved) {
        staged.call.k.data = buffer.data();
        staged.call.v.data = static_cast<const char*>(buffer.data()) + kRowBytes;
        staged.call.k.strides = staged.call.v.strides = {0, 256, 128, 1};
      }
      staged.call.schedule = reversed ? "stages=2" : "stages=3";
      forward(staged.call);
      check_closely(inputs, staged.outputs());
    }
  }
}

}  // namespace
}  // namespace attnjit::testing
