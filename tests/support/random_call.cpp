#include "tests/support/random_call.hpp"

#include <algorithm>
#include <cmath>

#include "generator/select/families.hpp"
#include "generator/spec/variant.hpp"
#include "runtime/reference/random_inputs.hpp"
#include "tests/support/custom.hpp"
#include "tests/support/decode.hpp"
#include "tests/support/draws.hpp"
#include "tests/support/random_schedule.hpp"

namespace attnjit::testing {
namespace {

class DrawnCall : private Draws, public RandomCall {
 public:
  DrawnCall(std::uint64_t seed, CallKind kind) : Draws(seed) {
    if (kind == CallKind::decoding) {
      draw_decoding_call();
    } else if (kind == CallKind::wide) {
      draw_wide_call();
    } else if (kind == CallKind::tangents) {
      one_in(10) ? draw_pair_call() : draw_call_for_tangents();
    } else {
      seed % 4 == 3 && kind == CallKind::usual ? draw_pair_call() : draw_any_call();
    }
    if (kind == CallKind::custom || (kind == CallKind::wide && one_in(4))) draw_custom();
    if (trains() && one_in(3))
      inputs["grad_lse"] = noise(DType::f32, {call_.batch, call_.heads, call_.queries});
    if (inputs.find("key_mask") != nullptr && one_in(2))
      inputs.options.masked_score = one_in(2) ? -1e9F : -3.F;
    placement = {.gap = (trains() ? 8 : 16) * between(0, 2), .shift = one_in(4) ? 1 : 0};
    if (!is_aligned) placement = {.gap = between(1, 3), .column_step = one_in(4) ? 2 : 1};
    for (int i = 2; i > 0; --i) std::swap(placement.order[i], placement.order[between(0, i)]);
    // An odd gap may still leave the rows aligned.
    if (!is_aligned) inputs.options.family = "portable";
    if (one_in(3)) draw_f32_out();
    if (one_in(2)) inputs.options.diagonal = between(-call_.keys, call_.queries) / between(1, 4);
    if (kind == CallKind::tangents) draw_tangents();
    schedule = random_schedule(*this, *this);
    // A common part of the keys, so large that dQ is corrected for it.
    if (trains() && one_in(2)) add_common_part(inputs["k"]);
    if (kind == CallKind::tangents && one_in(4)) split_heads_into_groups();
  }

 private:
  static void add_common_part(HostTensor& keys) {
    refill(keys, [](Index, Index column, float x) { return column % 3 == 0 ? x + 12 : x; });
  }

  void draw_f32_out() {
    inputs.options.out.dtype = DType::f32;
    if (!trains() || one_in(2)) return;
    inputs["grad_out"] = noise(DType::f32, inputs["grad_out"].sizes);
    fill_unused_slots(inputs, NAN);
  }

  Index size() {
    const Index step = one_in(2) && !is_aligned ? 1 : one_in(2) ? 8 : 64;
    return step * between(1, (one_in(8) ? 600 : one_in(2) ? 128 : 256) / step);
  }

  void draw_any_call() {
    draw_sizes();
    draw_training();
    if (one_in(3)) inputs.options.family = "portable";
  }

  // With sums that the Hopper family divides between two warpgroups.
  void draw_wide_call() {
    draw_sizes();
    is_aligned = true;
    if (call_.dtype == DType::f32) call_.dtype = DType::bf16;
    const Index most = one_in(2) ? 256 : 512;
    const auto wide_size = [&] { return one_in(2) ? most : 8 * between(most / 16 + 1, most / 8); };
    call_.head_size = wide_size();
    call_.value_size = one_in(2) ? call_.head_size : one_in(2) ? 128 : wide_size();
    draw_training();
  }

  void draw_training() {
    inputs = call_.training();
    draw_sequences();
    draw_score_tensors();
    if (one_in(4)) inputs.options.softcap = one_in(2) ? 2.F : 30.F;
    if (one_in(3))
      inputs.options.dropout = {static_cast<float>(between(1, 8)) / 10, word(), word()};
    if (inputs.options.dropout.rate > 0.75F) inputs.options.dropout.rate = 0.997F;
    fill_unused_slots(inputs, NAN);
    inputs.options.tf32 = call_.dtype == DType::f32 && one_in(4);
  }

  // A small GPU has the shared memory only for smaller heads, the more so with the taller tiles of
  // a sparse mask.
  [[nodiscard]] bool can_have_tangents(generator::Features features) const {
    const generator::Variant variant{.architecture = architecture(),
                                     .dtype = call_.dtype,
                                     .head_size = call_.head_size,
                                     .value_size = call_.value_size.value_or(call_.head_size),
                                     .features = features};
    const auto is_served = [&](generator::Pass pass) {
      return generator::family_for(variant.for_pass(pass), "portable") != nullptr;
    };
    return is_served(generator::Pass::d2q) && is_served(generator::Pass::d2k);
  }

  void draw_call_for_tangents() {
    do {
      call_ = {};
      draw_sizes();
    } while (!can_have_tangents({}));
    draw_training();
    // Its factor of 333 would take the score gradients' tangents out of the range of f16.
    if (call_.dtype == DType::f16)
      inputs.options.dropout.rate = std::min(inputs.options.dropout.rate, 0.7F);
    if (one_in(4)) inputs.options.family = "portable";
    if (!can_have_tangents({generator::Feature::block_lists})) return;
    if (!packed_ && one_in(4)) draw_lists();
    if (one_in(5)) draw_mask_function();
  }

  void draw_tangents() {
    inputs.skips_backward = true;
    inputs.tensors.merge(reference::random_tangents(inputs, word()));
    if (one_in(4)) add_common_part(inputs["tangent_k"]);
    if (inputs.find("bias") != nullptr && one_in(3)) hide_scores_by_bias();
    const Index surely_kept = between(0, 2);
    for (Index i = 0; i < std::ssize(reference::kDifferentiable); ++i) {
      if (i != surely_kept && one_in(5))
        inputs.tensors.erase(std::string("tangent_") + reference::kDifferentiable.at(i));
    }
    fill_unused_slots(inputs, NAN);
    if (!is_aligned && one_in(2)) {
      placement.only =
          std::array{"tangent_q", "tangent_v", "tangent_out", "tangent_grad_k"}.at(between(0, 3));
    } else if (one_in(4)) {
      expand_keys();
    }
  }

  // The tangent of a hidden score may be anything.
  void hide_scores_by_bias() {
    for (Index i = 0; i < inputs["bias"].count(); ++i) {
      if (!one_in(4)) continue;
      inputs["bias"].set(i, -INFINITY);
      inputs["tangent_bias"].set(i, NAN);
    }
  }

  // Their tangents still differ from head to head.
  void expand_keys() {
    placement.expands_keys = true;
    for (const char* const name : {"k", "v"}) {
      HostTensor& tensor = inputs[name];
      const Index columns = tensor.sizes[3];
      for (Index i = 0; i < tensor.count(); ++i)
        tensor.set(i, tensor.get(i - i / columns % call_.key_heads * columns));
    }
  }

  // Five axes, with a group for each key head. No element moves.
  void split_heads_into_groups() {
    const auto split = [&](const std::string& name, std::size_t axis) {
      for (const std::string& each : {name, "tangent_" + name}) {
        if (inputs.find(each) == nullptr) continue;
        std::vector<Index> sizes(inputs[each].sizes.begin(), inputs[each].sizes.end());
        const Index groups = std::min(sizes[axis], call_.key_heads);
        sizes[axis] /= groups;
        sizes.insert(sizes.begin() + static_cast<Index>(axis), groups);
        inputs[each].sizes = Dims(std::span(sizes));
      }
    };
    for (const char* const name : {"q", "k", "v", "grad_out"}) split(name, 2);
    for (const char* const name : {"bias", "mask", "alibi_slopes", "grad_lse"}) split(name, 1);
    split("sinks", 0);
    // A gap between groups would take the call away from the family whose schedule it has.
    if (inputs.options.family != "portable") placement.gap = 0;
  }

  // One in four is a prefill from pages, for the other families.
  void draw_decoding_call() {
    const bool prefills = one_in(4);
    const bool has_bf16 = architecture().capability >= 80;
    const bool quantises = !prefills && one_in(3);
    draw_sizes();
    if (!prefills) {
      is_aligned = true;
      const auto size = [&] { return (quantises ? 16 : 8) * between(1, one_in(3) ? 16 : 8); };
      call_.head_size = size();
      call_.value_size = one_in(3) ? size() : call_.head_size;
      call_.queries = between(1, one_in(3) ? 40 : 3);
      call_.keys *= one_in(3) ? 8 : 1;
      call_.key_heads = between(1, one_in(3) ? 6 : 2);
      call_.heads = call_.key_heads * between(1, 7);
      if (!has_bf16 || (quantises && call_.dtype == DType::f32)) call_.dtype = DType::f16;
      if (has_bf16 && call_.dtype != DType::f32 && one_in(4)) draw_wide_heads();
      if (one_in(5)) return draw_listed_keys(quantises);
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
    draw_cache_type(quantises);
    inputs.options.batch_invariant = one_in(4);
    inputs.options.family = !prefills ? "decode" : one_in(3) ? "portable" : "";
    if (!prefills && one_in(3)) inputs.options.splits = between(1, 30);
    if (prefills && one_in(4)) inputs.options.dropout = {0.3F, word()};
  }

  void draw_wide_heads() {
    call_.head_size = one_in(2) ? 576 : 16 * between(17, 48);
    call_.values_in_keys = !one_in(3);
    call_.value_size =
        one_in(2) ? std::min<Index>(call_.head_size, 512) : 16 * between(1, call_.head_size / 16);
    call_.queries = between(1, 4);
    call_.keys = std::min<Index>(call_.keys, 320);
    call_.key_heads = one_in(4) ? 2 : 1;
    call_.heads = call_.key_heads * between(1, 20);
  }

  void draw_listed_keys(bool quantises) {
    call_.causal = Causal::none;
    call_.window = {};
    call_.queries = std::min<Index>(call_.queries, 5);
    sequences_ = call_.batch;
    inputs = call_.inputs();
    const Index count = between(0, 200);
    const Index pages = between(1, 20);
    add_key_indices(inputs, count, pages, between(1, 20));
    if (one_in(4)) inputs["sinks"] = noise(call_.dtype, {call_.heads});
    if (one_in(5)) inputs.options.softcap = 5;
    draw_cache_type(quantises);
    inputs.options.batch_invariant = one_in(4);
    inputs.options.family = "decode";
    if (one_in(3)) inputs.options.splits = between(1, 30);
  }

  // Unused slots get NaN, as far as their type has one, and so do their scales.
  void draw_cache_type(bool quantises) {
    if (quantises) {
      const Dims keys = inputs["k"].sizes;
      const DType dtype = std::array{DType::e4m3, DType::e5m2, DType::i8}.at(between(0, 2));
      quantise(inputs, dtype,
               one_in(2) ? Dims{keys[0], keys[1], keys[2]}
                         : Dims{size_or_one(sequences_), size_or_one(call_.key_heads)});
    }
    fill_unused_slots(inputs, NAN);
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
             .seed = word()};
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
    is_aligned = !one_in(5);
    call_.head_size = size();
    if (one_in(3)) call_.value_size = size();
    call_.dtype = one_in(5) ? DType::f32 : one_in(2) ? DType::f16 : DType::bf16;
    call_.causal = static_cast<Causal>(between(0, 2));
    if (one_in(3)) call_.window = {between(-1, 150), between(-1, 150)};
    call_.scale = static_cast<float>(between(-20, 60)) / (one_in(3) ? 30.F : 400.F);
    call_.seed = word();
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
    if (one_in(4))
      inputs["sinks"] = noise(call_.seed % 2 == 0 ? DType::f32 : call_.dtype, {call_.heads});
    if (one_in(4)) {
      HostTensor& slopes = inputs["alibi_slopes"] =
          noise(DType::f32, {size_or_one(sequences_), call_.heads});
      for (Index i = 0; i < slopes.count(); ++i) slopes.set(i, slopes.get(i) / 16);
    }
  }

  Case call_;
  bool packed_ = false;
  Index sequences_ = 0;
};

}  // namespace

RandomCall random_call(std::uint64_t seed, CallKind kind) { return DrawnCall(seed, kind); }

}  // namespace attnjit::testing
