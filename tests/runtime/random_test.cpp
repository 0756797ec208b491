// Random combinations of features, shapes, layouts and schedules.

#include <algorithm>
#include <cmath>
#include <random>

#include "generator/kernel.hpp"
#include "runtime/host.hpp"
#include "runtime/passes.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"
#include "tools/reference/staged_call.hpp"

namespace attnjit::testing {
namespace {

using generator::Pass;
using Index = std::int64_t;

class RandomCall {
 public:
  explicit RandomCall(std::uint64_t seed) : engine_(seed) {
    draw_sizes();
    inputs = call_.training();
    draw_sequences();
    draw_score_tensors();
    if (one_in(4)) inputs.options.softcap = one_in(2) ? 2.F : 30.F;
    if (one_in(3))
      inputs.options.dropout = {static_cast<float>(between(1, 8)) / 10, engine_(), engine_()};
    if (one_in(3))
      inputs["grad_lse"] = noise(DType::f32, {call_.batch, call_.heads, call_.queries});
    fill_unused_slots(inputs, NAN);

    placement = {.gap = 8 * between(0, 2), .shift = one_in(4) ? 1 : 0};
    for (int i = 2; i > 0; --i) std::swap(placement.order[i], placement.order[between(0, i)]);
    draw_schedules();
  }

  reference::Inputs inputs;
  Placement placement;
  std::string schedule;

 private:
  Index between(Index least, Index most) {
    return least + static_cast<Index>(engine_() % (most - least + 1));
  }
  bool one_in(Index count) { return between(1, count) == 1; }
  Index size_or_one(Index size) { return one_in(3) ? 1 : size; }
  HostTensor noise(DType dtype, const Dims& sizes) {
    return HostTensor::random(dtype, sizes, engine_());
  }

  void draw_sizes() {
    packed_ = one_in(3);
    call_.batch = packed_ ? 1 : between(1, 3);
    call_.queries = between(1, one_in(3) ? 40 : 300);
    call_.keys = between(1, one_in(4) ? 5 : 40) * 8 - (one_in(3) ? between(1, 7) : 0);
    call_.key_heads = between(1, 2);
    call_.heads = call_.key_heads * between(1, 2);
    call_.head_size = 64 * between(1, one_in(2) ? 2 : 4);
    if (one_in(3)) call_.value_size = 64 * between(1, 4);
    call_.dtype = one_in(2) ? DType::f16 : DType::bf16;
    call_.causal = static_cast<Causal>(between(0, 2));
    if (one_in(3)) call_.window = {between(-1, 150), between(-1, 150)};
    call_.scale = static_cast<float>(between(-20, 60)) / (one_in(3) ? 30.F : 400.F);
    call_.seed = engine_();
  }

  std::vector<Index> sorted_offsets(Index count, Index rows) {
    std::vector<Index> starts(count);
    for (Index& start : starts) start = between(0, rows);
    std::sort(starts.begin(), starts.end());
    if (!one_in(3)) {
      starts.front() = 0;
      starts.back() = rows;
    }
    return starts;
  }

  void draw_sequences() {
    sequences_ = packed_ ? between(1, 5) : call_.batch;
    std::vector<Index> slots(sequences_, call_.keys);
    if (packed_) {
      const std::vector<Index> starts = sorted_offsets(sequences_ + 1, call_.keys);
      inputs["q_starts"] = offsets(sorted_offsets(sequences_ + 1, call_.queries));
      inputs["kv_starts"] = offsets(starts);
      for (Index i = 0; i < sequences_; ++i) slots[i] = starts[i + 1] - starts[i];
    }
    if (!one_in(3)) return;
    for (Index& length : slots) length = between(0, length);
    inputs["kv_lengths"] = offsets(slots);
  }

  Dims broadcasting_sizes() {
    return {size_or_one(call_.batch), size_or_one(call_.heads), size_or_one(call_.queries),
            size_or_one(call_.keys)};
  }

  void draw_score_tensors() {
    const auto mostly_true = [this](Index, Index) { return !one_in(4); };
    if (one_in(2))
      inputs["bias"] = noise(one_in(3) ? DType::f32 : call_.dtype, broadcasting_sizes());
    if (one_in(5)) inputs["mask"] = booleans(broadcasting_sizes(), mostly_true);
    if (one_in(5)) inputs["key_mask"] = booleans({call_.batch, call_.keys}, mostly_true);
    if (one_in(4)) inputs["sinks"] = noise(DType::f32, {call_.heads});
    if (one_in(4)) {
      HostTensor& slopes = inputs["alibi_slopes"] =
          noise(DType::f32, {size_or_one(sequences_), call_.heads});
      for (Index i = 0; i < slopes.count(); ++i) slopes.set(i, slopes.get(i) / 16);
    }
  }

  // A staged bias takes the most room, so what fits with one fits without.
  void draw_schedules() {
    const runtime::Shape shape(reference::describe(inputs));
    generator::Variant variant = shape.variant(generator::kHopper);
    if (shape.bias) variant.bias = generator::BiasKind::staged;
    runtime::Passes passes = runtime::backward_passes(variant, runtime::every_gradient(shape));
    passes.add_if(true, Pass::forward);
    for (const Pass pass : passes) {
      if (!is_helper(pass) && !one_in(3))
        schedule += fitting_schedule(variant.for_pass(pass)) + ",";
    }
  }

  std::string fitting_schedule(const generator::Variant& variant) {
    const auto field = [&](int least, int most) { return static_cast<int>(between(least, most)); };
    for (;;) {
      const generator::Schedule drawn{64 * field(2, 4),
                                      16 * field(1, 16),
                                      field(1, 4),
                                      field(1, 2),
                                      field(0, 1),
                                      field(0, variant.pass == Pass::forward ? 1 : 2),
                                      std::min(field(0, 3), 1),
                                      3 * field(0, 2),
                                      field(1, 3),
                                      field(0, 1)};
      std::string text = to_text(drawn, variant.pass);
      try {
        generate(variant, 0, {"", text});
        return text;
      } catch (const std::invalid_argument&) {
        continue;
      }
    }
  }

  std::mt19937_64 engine_;
  Case call_;
  bool packed_ = false;
  Index sequences_ = 0;
};

// ATTNJIT_TEST_SEEDS=FIRST,COUNT picks other seeds.
TEST_CASE("random features, shapes, layouts and schedules", "[random]") {
  const std::string setting = runtime::environment("ATTNJIT_TEST_SEEDS");
  const int first = setting.empty() ? 0 : std::stoi(setting);
  const int count = setting.empty() ? 8 : std::stoi(setting.substr(setting.find(',') + 1));
  for (int seed = first; seed < first + count; ++seed) {
    const RandomCall call(seed);
    CAPTURE(seed, call.schedule);
    CHECK_NOTHROW(check(call.inputs, run(call.inputs, call.schedule, call.placement)));
  }
}

}  // namespace
}  // namespace attnjit::testing
