// Random combinations of features, shapes, layouts and schedules.

#include <algorithm>
#include <cmath>
#include <random>

#include "generator/family.hpp"
#include "runtime/dispatch.hpp"
#include "runtime/host.hpp"
#include "runtime/passes.hpp"
#include "runtime/reference/staged_call.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/custom.hpp"
#include "tests/support/decode.hpp"

namespace attnjit::testing {
namespace {

using generator::Pass;
using Index = std::int64_t;

enum class Kind { usual, custom, decoding };

class RandomCall {
 public:
  RandomCall(std::uint64_t seed, Kind kind) : engine_(seed) {
    if (kind == Kind::decoding) {
      draw_decoding_call();
    } else {
      seed % 4 == 3 && kind == Kind::usual ? draw_pair_call() : draw_any_call();
    }
    if (kind == Kind::custom) draw_custom();
    if (trains() && one_in(3))
      inputs["grad_lse"] = noise(DType::f32, {call_.batch, call_.heads, call_.queries});
    if (inputs.find("key_mask") != nullptr && one_in(2))
      inputs.options.masked_score = one_in(2) ? -1e9F : -3.F;
    placement = {.gap = (trains() ? 8 : 16) * between(0, 2), .shift = one_in(4) ? 1 : 0};
    if (!is_aligned_) placement = {.gap = between(1, 3), .column_step = one_in(4) ? 2 : 1};
    for (int i = 2; i > 0; --i) std::swap(placement.order[i], placement.order[between(0, i)]);
    draw_schedules();
  }

  [[nodiscard]] bool is_aligned() const { return is_aligned_; }
  [[nodiscard]] bool trains() const { return inputs.find("grad_out") != nullptr; }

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

  Index size() {
    const Index step = one_in(2) && !is_aligned_ ? 1 : one_in(2) ? 8 : 64;
    return step * between(1, (one_in(8) ? 600 : one_in(2) ? 128 : 256) / step);
  }

  void draw_any_call() {
    draw_sizes();
    inputs = call_.training();
    draw_sequences();
    draw_score_tensors();
    if (one_in(4)) inputs.options.softcap = one_in(2) ? 2.F : 30.F;
    if (one_in(3))
      inputs.options.dropout = {static_cast<float>(between(1, 8)) / 10, engine_(), engine_()};
    fill_unused_slots(inputs, NAN);
    inputs.options.tf32 = call_.dtype == DType::f32 && one_in(4);
    if (one_in(3)) inputs.options.family = "portable";
  }

  // One in four is a prefill from pages, for the other families.
  void draw_decoding_call() {
    const bool prefills = one_in(4);
    const bool has_bf16 = architecture().capability >= 80;
    const bool quantises = !prefills && one_in(3);
    draw_sizes();
    if (!prefills) {
      is_aligned_ = true;
      const auto size = [&] { return (quantises ? 16 : 8) * between(1, one_in(3) ? 16 : 8); };
      call_.head_size = size();
      call_.value_size = one_in(3) ? size() : call_.head_size;
      call_.queries = between(1, one_in(3) ? 40 : 3);
      call_.keys *= one_in(3) ? 8 : 1;
      call_.key_heads = between(1, one_in(3) ? 6 : 2);
      call_.heads = call_.key_heads * between(1, 7);
      if (!has_bf16 || (quantises && call_.dtype == DType::f32)) call_.dtype = DType::f16;
    }
    const Index page_size = !prefills && one_in(3) ? 0
                            : one_in(2)            ? between(1, 40)
                                                   : 8 << between(0, 5);
    if (page_size > 0) call_.keys = generator::round_up(call_.keys, page_size);
    inputs = call_.inputs();
    draw_sequences();
    if (page_size > 0) draw_pages(page_size);
    if (one_in(2)) draw_score_tensors();
    if (one_in(5)) inputs.options.softcap = 5;
    if (one_in(5)) draw_mask_function();
    if (one_in(5)) draw_score_function();
    fill_unused_slots(inputs, NAN);
    if (quantises)
      quantise(inputs, one_in(2) ? DType::e4m3 : DType::i8,
               {size_or_one(sequences_), size_or_one(call_.key_heads)});
    inputs.options.batch_invariant = one_in(4);
    inputs.options.family = !prefills ? "decode" : one_in(3) ? "portable" : "";
    if (!prefills && one_in(3)) inputs.options.splits = between(1, 30);
    if (prefills && one_in(4)) inputs.options.dropout = {0.3F, engine_()};
  }

  void draw_pages(Index page_size) {
    add_pages(inputs, sequences_, call_.keys / page_size, page_size);
    const bool has_starts = one_in(4);
    std::vector<Index> starts;
    std::vector<Index> lengths;
    for (Index i = 0; i < sequences_; ++i) {
      starts.push_back(has_starts ? between(0, call_.keys / 2) : 0);
      lengths.push_back(one_in(3) ? call_.keys - starts[i] : between(0, call_.keys - starts[i]));
    }
    inputs["kv_lengths"] = offsets(lengths);
    inputs["kv_starts"] = offsets(starts);
    if (!has_starts) inputs.tensors.erase("kv_starts");
  }

  void draw_custom() {
    const bool has_lists = !packed_ && !one_in(3);
    if (has_lists) draw_lists();
    if (one_in(2) || (!has_lists && one_in(2))) draw_mask_function();
    if (one_in(2) || (!has_lists && inputs.options.functions.mask.empty())) draw_score_function();
  }

  void draw_lists() {
    const auto block = [&] { return one_in(2) ? 16 << between(0, 3) : 16 * between(1, 13); };
    inputs.options.blocks = {.query_block = block(), .key_block = block()};
    const Index rarity = between(1, 6);
    const Index partial_rarity = between(1, 8);
    add_lists(inputs, size_or_one(call_.batch), size_or_one(call_.heads),
              [&](Index, Index, Index, Index) {
                return !one_in(rarity)          ? Listed::no
                       : one_in(partial_rarity) ? Listed::partial
                                                : Listed::full;
              });
  }

  void draw_mask_function() {
    const auto size = static_cast<int>(between(1, 140));
    inputs.options.functions.scalars.push_back({"size", size});
    switch (between(0, 2)) {
      case 0:
        return add_mask(inputs, "q_idx >= kv_idx || kv_idx < size",
                        [=](Position at) { return at.q_idx >= at.kv_idx || at.kv_idx < size; });
      case 1:
        return add_mask(inputs, "(q_idx / size + kv_idx / size + h) % 3 == 0", [=](Position at) {
          return (at.q_idx / size + at.kv_idx / size + at.h) % 3 == 0;
        });
      default:
        return add_mask(inputs, "abs(q_idx - kv_idx - 40 * b) < size", [=](Position at) {
          return std::abs(at.q_idx - at.kv_idx - 40 * at.b) < size;
        });
    }
  }

  void draw_score_function() {
    if (one_in(2)) {
      return add_score(inputs, "4 * tanhf(score / 4) * (b % 2 ? -1 : 1)",
                       [](double score, Position at) {
                         return 4 * std::tanh(score / 4) * (at.b % 2 != 0 ? -1 : 1);
                       });
    }
    const HostTensor table = inputs["tensors.table"] = noise(DType::f32, {call_.heads, 9});
    add_score(inputs, "score + table[h][q_idx - kv_idx + 4]", [table](double score, Position at) {
      return score + table.get(9 * at.h + std::clamp<Index>(at.q_idx - at.kv_idx + 4, 0, 8));
    });
  }

  // The other draws would hardly ever give one.
  void draw_pair_call() {
    const bool has_key_mask = !one_in(4);
    const auto size = [&] { return 8 * between(1, has_key_mask && one_in(3) ? 8 : 4); };
    call_ = {.batch = between(2, one_in(2) ? 13 : 5),
             .queries = between(32, one_in(3) ? 280 : 90),
             .keys = between(2, one_in(3) ? 540 : 90),
             .heads = between(1, 2),
             .head_size = size(),
             .dtype = one_in(3) ? DType::f16 : DType::bf16,
             .scale = static_cast<float>(between(-10, 60)) / (one_in(3) ? 30.F : 200.F),
             .seed = engine_()};
    call_.key_heads = call_.heads;
    if (one_in(3)) call_.value_size = size();
    inputs = call_.training();
    if (!has_key_mask || !one_in(4)) {
      inputs["bias"] =
          noise(one_in(3) ? DType::f32 : call_.dtype, {1, call_.heads, call_.queries, call_.keys});
    }
    const Index hidden_entry = between(0, 2 * call_.batch);
    if (has_key_mask) {
      inputs["key_mask"] = booleans({call_.batch, call_.keys}, [&](Index entry, Index) {
        return entry != hidden_entry && !one_in(4);
      });
    }
    if (one_in(4)) inputs["sinks"] = noise(DType::f32, {call_.heads});
  }

  void draw_sizes() {
    packed_ = one_in(3);
    call_.batch = packed_ ? 1 : between(1, 3);
    call_.queries = between(1, one_in(3) ? 40 : 300);
    call_.keys = between(1, one_in(4) ? 5 : 40) * 8 - (one_in(3) ? between(1, 7) : 0);
    call_.key_heads = between(1, 2);
    call_.heads = call_.key_heads * between(1, 2);
    is_aligned_ = !one_in(5);
    call_.head_size = size();
    if (one_in(3)) call_.value_size = size();
    call_.dtype = one_in(5) ? DType::f32 : one_in(2) ? DType::f16 : DType::bf16;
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

  void draw_schedules() {
    const Attention call = reference::describe(inputs);
    const runtime::Shape shape(call);
    // An odd gap may still leave the rows aligned.
    if (!is_aligned_) inputs.options.family = "portable";
    const std::string_view family = runtime::overrides_of(inputs.options).family;
    generator::Variant variant = shape.variant(
        architecture(), is_aligned_ ? generator::Layout::even_heads : generator::Layout::unaligned);
    // A staged bias takes the most room, so what fits with one fits without.
    if (variant.bias == generator::BiasKind::direct && variant.dtype != DType::f32)
      variant.bias = generator::BiasKind::staged;
    runtime::Passes passes;
    if (trains()) {
      passes = runtime::backward_passes(variant, runtime::every_gradient(shape),
                                        {family, one_in(3) ? "dq.stages=2" : ""});
    }
    passes.add_if(true, Pass::forward);
    for (const Pass pass : passes) {
      if (!is_helper(pass) && !one_in(3))
        schedule += fitting_schedule(variant.for_pass(pass), family) + ",";
    }
  }

  std::string fitting_schedule(const generator::Variant& variant, std::string_view forced) {
    const auto field = [&](int least, int most) { return static_cast<int>(between(least, most)); };
    const generator::Family& family = *generator::family_for(variant, forced);
    const bool is_hopper = family.name == "hopper";
    for (;;) {
      generator::Schedule drawn{.block_m = family.name != "portable" && family.name != "decode"
                                               ? 64 * field(is_hopper ? 2 : 1, 4)
                                               : 16 * field(1, 16),
                                .block_n = 16 * field(1, is_hopper || one_in(4) ? 16 : 6),
                                .stages = field(1, 4),
                                .tile_stages = field(1, 2),
                                .tile_in_registers = field(0, 1),
                                .ping_pong = field(0, variant.pass == Pass::forward ? 1 : 2),
                                .conditional_rescale = std::min(field(0, 3), 1),
                                .polynomial_exp2 = 3 * field(0, 2),
                                .bias_stages = field(1, 3),
                                .chained = field(0, 1),
                                .strips = field(1, 2),
                                .span = field(1, 3),
                                .paired = field(0, 1),
                                .late_loads = field(0, 1),
                                .entries = field(1, 6),
                                .warp_entries = field(1, 4),
                                .step_n = 32 * field(1, 2),
                                .short_cut = std::min(field(0, 3), 1)};
      if (variant.pass == Pass::dqkv) drawn.block_m = is_hopper ? 128 : variant.short_keys;
      std::string text = to_text(drawn, family.name, variant.pass);
      try {
        generate(variant, 0, {forced, text});
        return text;
      } catch (const std::invalid_argument&) {
        continue;
      }
    }
  }

  std::mt19937_64 engine_;
  Case call_;
  bool is_aligned_ = true;
  bool packed_ = false;
  Index sequences_ = 0;
};

// ATTNJIT_TEST_SEEDS=FIRST,COUNT picks other seeds.
void check_seeds(Kind kind, int usual_count) {
  const std::string setting = runtime::environment("ATTNJIT_TEST_SEEDS");
  const int first = setting.empty() ? 0 : std::stoi(setting);
  const int count =
      setting.empty() ? usual_count : std::stoi(setting.substr(setting.find(',') + 1));
  for (int seed = first; seed < first + count; ++seed) {
    const RandomCall call(seed, kind);
    CAPTURE(seed, call.schedule, call.inputs.options.family);
    CHECK_NOTHROW(check(call.inputs, run(call.inputs, call.schedule, call.placement)));
    // The emulator runs PTX, so this shows that the kernels also assemble to real cubins.
    Attention described = reference::describe(call.inputs);
    described.schedule = call.is_aligned() ? std::string_view(call.schedule) : "";
    CHECK(explain(described).registers > 0);
    if (call.trains()) CHECK_FALSE(explain_backward(described).empty());
  }
}

TEST_CASE("random features, shapes, layouts and schedules", "[random]") {
  check_seeds(Kind::usual, 8);
}

TEST_CASE("the same with random block lists and functions", "[random_custom]") {
  check_seeds(Kind::custom, 4);
}

TEST_CASE("the same with few queries, pages and quantised keys", "[random_decode]") {
  check_seeds(Kind::decoding, 8);
}

}  // namespace
}  // namespace attnjit::testing
