// Shapes, layouts and schedules, against the reference.

#include <algorithm>
#include <cmath>
#include <random>

#include "generator/kernel.hpp"
#include "generator/schedule_table.hpp"
#include "runtime/host.hpp"
#include "runtime/launch.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"
#include "tools/reference/staged_call.hpp"

namespace attnjit::testing {
namespace {

TEST_CASE("every shipped kernel matches the reference", "[forward]") {
  for (const generator::Variant& variant : generator::shipped_variants()) {
    std::string previous;
    for (int bucket = 0; bucket < generator::bucket_count(); ++bucket) {
      const std::string schedule = to_text(generator::shipped_schedule(variant, bucket));
      if (std::exchange(previous, schedule) == schedule) continue;
      CAPTURE(name_of(variant.mask), generator::name_of(variant.dtype), variant.head_size,
              schedule);
      const bool causal = variant.mask == generator::MaskKind::causal;
      // More tiles than the emulator has blocks, and more key blocks than stages.
      const auto inputs = Case{.queries = 270,
                               .keys = 333,
                               .heads = 3,
                               .head_size = variant.head_size,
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
    CHECK(run(empty.inputs()).out.count() == 0);
  }
}

TEST_CASE("every tile is visited, however many there are for each block", "[forward]") {
  const std::int64_t heads = GENERATE(1, 2, 3, 4, 5, 7);
  const std::int64_t queries = GENERATE(100, 300);
  CAPTURE(heads, queries);
  const auto inputs =
      Case{.queries = queries, .keys = 9, .heads = heads, .causal = Causal::top_left}.inputs();
  check_closely(inputs, run(inputs));
}

TEST_CASE("division by multiplication is exact", "[forward]") {
  std::mt19937 engine(1);
  for (int i = 0; i < 10'000; ++i) {
    const std::uint32_t value = std::max<std::uint32_t>(1, engine() >> (1 + i % 31));
    const kernel::Divisor divisor = runtime::divisor_of(value);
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
  CHECK((staged.outputs().out.bytes == run(inputs).out.bytes));
  CHECK(std::isnan(staged.outputs().lse.get(0)));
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
      for (std::size_t at = 0; at < inputs.k.bytes.size(); at += kRowBytes) {
        both += inputs.k.bytes.substr(at, kRowBytes) + inputs.v.bytes.substr(at, kRowBytes);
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

class RandomCalls {
 public:
  explicit RandomCalls(std::uint64_t seed) : engine_(seed) {}

  std::int64_t between(std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(engine_() % (most - least + 1));
  }

  std::string fitting_schedule(const Case& call) {
    const generator::Variant variant{generator::kHopper, call.dtype, call.head_size,
                                     call.head_size};
    for (;;) {
      const auto field = [&](int least, int most) {
        return static_cast<int>(between(least, most));
      };
      std::string text = to_text(
          generator::Schedule{64 * field(2, 4), 16 * field(1, 16), field(1, 4), field(1, 2),
                              field(0, 1), field(0, 1), std::min(field(0, 3), 1), 3 * field(0, 2)});
      try {
        generate_forward(variant, 0, {"", text});
        return text;
      } catch (const std::invalid_argument&) {
        continue;
      }
    }
  }

  void vary_sizes(Case& call) {
    call.batch = between(1, 2);
    call.queries = between(1, between(0, 1) != 0 ? 400 : 40);
    call.keys = between(1, between(0, 3) != 0 ? 400 : 40);
    call.key_heads = between(1, 2);
    call.heads = call.key_heads * between(1, 3);
    call.scale = static_cast<float>(between(-20, 60)) / (between(0, 1) != 0 ? 400.F : 30.F);
    call.seed = engine_();
  }

  Placement placement() {
    Placement placement{.gap = 8 * between(0, 2)};
    for (int i = 2; i > 0; --i) std::swap(placement.order[i], placement.order[between(0, i)]);
    return placement;
  }

 private:
  std::mt19937_64 engine_;
};

// ATTNJIT_TEST_SEEDS=FIRST,COUNT picks other seeds.
TEST_CASE("random shapes, layouts, scales and schedules", "[random]") {
  const std::string setting = runtime::environment("ATTNJIT_TEST_SEEDS");
  const int first = setting.empty() ? 0 : std::stoi(setting);
  const int count = setting.empty() ? 10 : std::stoi(setting.substr(setting.find(',') + 1));
  for (int seed = first; seed < first + count; ++seed) {
    RandomCalls random(seed);
    Case call{.head_size = std::int64_t{64} << random.between(0, 2),
              .dtype = random.between(0, 1) != 0 ? DType::f16 : DType::bf16,
              .causal = static_cast<Causal>(random.between(0, 2))};
    const std::string schedule = random.fitting_schedule(call);
    for (int repeat = 0; repeat < 4; ++repeat) {
      random.vary_sizes(call);
      CAPTURE(seed, repeat, schedule, call.head_size, call.queries, call.keys, *call.scale);
      const auto inputs = call.inputs();
      check_closely(inputs, run(inputs, schedule, random.placement()));
    }
  }
}

}  // namespace
}  // namespace attnjit::testing
