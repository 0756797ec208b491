// The decode family, pages, and quantised keys and values.

#include "tests/support/decode.hpp"

#include <cmath>

#include "runtime/plan/kernel_store.hpp"
#include "runtime/plan/variant_of.hpp"
#include "runtime/reference/staged_call.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/custom.hpp"

namespace attnjit::testing {
namespace {

using Index = std::int64_t;
using reference::describe;

TEST_CASE("few queries against many keys go to the decode family", "[decode]") {
  const auto decodes = [](Index queries, Index keys) {
    const reference::Inputs inputs = Case{.queries = queries, .keys = keys}.inputs();
    return variant_of(runtime::Shape(describe(inputs)), architecture())
        .has(generator::Feature::decoding);
  };
  CHECK((decodes(1, 1) && decodes(8, 100) && decodes(32, 4096)));
  CHECK_FALSE((decodes(16, 16) || decodes(33, 4096)));
}

TEST_CASE("few rows have a kernel of their own, unless that could differ between batches",
          "[decode]") {
  const auto has_few_rows = [](Index queries, bool batch_invariant) {
    reference::Inputs inputs = decoding({.queries = queries, .heads = 16, .key_heads = 2});
    inputs.options.batch_invariant = batch_invariant;
    return variant_of(runtime::Shape(describe(inputs)), architecture())
        .has(generator::Feature::few_rows);
  };
  CHECK(has_few_rows(8, false));
  CHECK_FALSE((has_few_rows(9, false) || has_few_rows(8, true)));
}

TEST_CASE("any number of heads may share a key head", "[decode]") {
  const auto [queries, keys, heads, key_heads] = GENERATE(table<Index, Index, Index, Index>(
      {{1, 4096, 12, 2}, {1, 200, 11, 11}, {5, 300, 7, 1}, {47, 400, 9, 3}}));
  const reference::Inputs inputs = decoding(
      {.queries = queries, .keys = keys, .heads = heads, .key_heads = key_heads, .head_size = 16});
  check_closely(inputs, run(inputs));
}

TEST_CASE("a bias and a mask reach every block, and a hidden key may hold NaN", "[decode]") {
  // With 27 rows, a warp takes two blocks of each stage.
  const Index queries = GENERATE(1, 9);
  reference::Inputs inputs = decoding({.queries = queries, .heads = 3, .head_size = 16});
  inputs["bias"] = HostTensor::random(DType::f16, {1, 3, queries, 300}, 5);
  inputs["mask"] = HostTensor::unwritten(DType::boolean, {1, 1, queries, 300});
  refill(inputs["mask"],
         [](Index, Index key, float) { return key % 5 != 0 && key < 230 ? 1.F : 0.F; });
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  refill(inputs["k"], [](Index key, Index, float value) { return key % 5 == 0 ? NAN : value; });
  CHECK(same_bits(outputs, run(inputs)));
}

TEST_CASE("slots past a length may hold NaN, with pages of any size", "[decode]") {
  const Index page_size = GENERATE(0, 1, 16, 48);
  const Index queries = GENERATE(1, 70);
  reference::Inputs inputs =
      Case{.batch = 4, .queries = queries, .keys = 128, .heads = 2, .causal = Causal::bottom_right}
          .inputs();
  inputs["kv_lengths"] = offsets({32, 64, 96, 48});
  if (page_size > 0) add_pages(inputs, 4, 144 / page_size, page_size);
  fill_unused_slots(inputs, 0);
  const Tensors with_zeros = run(inputs);
  check_closely(inputs, with_zeros);
  fill_unused_slots(inputs, NAN);
  CHECK(same_bits(with_zeros, run(inputs)));
}

TEST_CASE("the checking call names a page outside the pool, if it is in use", "[decode]") {
  reference::Inputs inputs = Case{.batch = 2, .queries = 1}.inputs();
  add_pages(inputs, 2, 3, 16);
  const auto check_with = [&](const std::vector<Index>& pages, Index length) {
    inputs["page_table"] = HostTensor::of_integers(DType::i32, {2, 3}, pages);
    inputs["kv_lengths"] = offsets({length, 16});
    check_sequences(describe(inputs));
  };
  CHECK_NOTHROW(check_with({7, 0, 7, 0, -1, 99}, 48));
  CHECK_THROWS_WITH(check_with({7, 0, 7, 0, -1, 99}, INT32_MAX), contains("a length from 0 to 48"));
  CHECK_THROWS_WITH(check_with({8, -1, INT32_MAX, 0, 1, 1}, 1),
                    contains("a page from 0 to 7, found 8 at [0, 0]"));
}

TEST_CASE("a growing cache compiles only for its first lengths", "[decode]") {
  reference::StagedCall staged(Case{.queries = 1, .keys = 4096, .head_size = 16}.inputs());
  staged.reserve_workspace();
  const auto compiles_while_growing = [&] {
    const int before = runtime::compile_count();
    for (Index keys = 1; keys <= 4096; keys += 1 + keys / 8) {
      staged.call.k.sizes[1] = staged.call.v.sizes[1] = keys;
      forward(staged.call);
    }
    return runtime::compile_count() - before;
  };
  CHECK(compiles_while_growing() <= 2);
  CHECK(compiles_while_growing() == 0);
}

TEST_CASE("a sequence's bits can be the same in any batch", "[decode]") {
  const Index splits = GENERATE(0, 1, 5);
  const auto in_batch = [&](const std::vector<Index>& q_starts,
                            const std::vector<Index>& kv_starts) {
    reference::Inputs inputs = decoding({.queries = q_starts.back(),
                                         .keys = kv_starts.back(),
                                         .heads = 3,
                                         .head_size = 16,
                                         .seed = q_starts.size()});
    // The last sequence is the same each time.
    for (const auto& [name, own] :
         decoding({.queries = 2, .keys = 2100, .heads = 3, .head_size = 16}).tensors) {
      std::string& bytes = inputs[name].bytes;
      bytes.replace(bytes.size() - own.bytes.size(), own.bytes.size(), own.bytes);
    }
    inputs["q_starts"] = offsets(q_starts);
    inputs["kv_starts"] = offsets(kv_starts);
    inputs.options.splits = splits;
    inputs.options.batch_invariant = true;
    const Tensors outputs = run(inputs);
    check_closely(inputs, outputs);
    return rows_of(outputs, q_starts.back() - 2, 2);
  };
  CHECK(
      (in_batch({0, 2}, {0, 2100}) == in_batch({0, 1, 1, 300, 302}, {0, 1500, 1510, 1530, 3630})));
}

TEST_CASE("every quantised number is exact", "[decode]") {
  const DType dtype = GENERATE(DType::e4m3, DType::e5m2, DType::i8);
  Case sizes{.batch = 256, .queries = 1, .keys = 1, .head_size = 16, .scale = 1};
  sizes.dtype = GENERATE(DType::f16, DType::bf16);
  if (architecture().capability < 80) sizes.dtype = DType::f16;
  reference::Inputs inputs = sizes.inputs();
  inputs.options.family = "decode";
  refill(inputs["q"], [](Index, Index column, float) { return column == 3 ? 1.F : 0.F; });
  HostTensor& v = inputs["v"] = HostTensor::unwritten(dtype, {256, 1, 1, 16});
  for (Index i = 0; i < v.count(); ++i) v.bytes[i] = static_cast<char>(i / 16 + i % 16 * 16);
  inputs["k"] = v;
  refill(inputs["k"], [](Index, Index, float x) { return std::isfinite(x) ? x : 0; });
  const Tensors outputs = run(inputs, "block_m=16,long_block_n=0");
  Index wrong = 0;
  for (Index i = 0; i < v.count(); ++i) {
    const float found = outputs.at("out").get(i);
    wrong += found != v.get(i) && !(std::isnan(found) && std::isnan(v.get(i))) ? 1 : 0;
  }
  CHECK(wrong == 0);
  check(inputs, outputs);
}

TEST_CASE("pages and quantised keys combine with windows, sinks and functions", "[decode]") {
  reference::Inputs inputs = decoding({.queries = 9,
                                       .heads = 6,
                                       .key_heads = 2,
                                       .head_size = 48,
                                       .value_size = 80,
                                       .window = {170, 0}});
  add_pages(inputs, 3, 40, 7);
  inputs["q_starts"] = offsets({0, 1, 1, 8});
  inputs["kv_starts"] = offsets({0, 5, 11});
  inputs["kv_lengths"] = offsets({280, 30, 250});
  inputs["sinks"] = floats({0, 1, 2, 3, -4, 9});
  inputs["alibi_slopes"] = floats({0.1F, 0.01F, 0, 0.02F, 0.2F, 0.05F});
  inputs.options.softcap = 8;
  add_mask(inputs, "(kv_idx + q_idx + h + b) % 5",
           [](Position at) { return (at.kv_idx + at.q_idx + at.h + at.b) % 5 != 0; });
  add_score(inputs, "score * (1 + h % 2)",
            [](double score, Position at) { return at.h % 2 == 0 ? score : 2 * score; });
  fill_unused_slots(inputs, NAN);
  quantise(inputs, DType::e4m3, {3, 2});
  const Tensors outputs = run(inputs, "long_block_n=0");
  check_closely(inputs, outputs);
  CHECK(same_bits(outputs, run(inputs, "long_block_n=0")));
}

TEST_CASE("prompts and decodes share a batch, each in the loop that suits it", "[mixed_decode]") {
  const bool is_quantised = GENERATE(false, true);
  const Index left = GENERATE(1000, 100);
  reference::Inputs inputs =
      decoding({.queries = 420, .heads = 6, .key_heads = 2, .head_size = 32, .window = {left, 0}});
  add_pages(inputs, 6, 40, 16);
  inputs["q_starts"] = offsets({2, 3, 303, 303, 324, 346, 390});
  inputs["kv_lengths"] = offsets({640, 500, 7, 300, 620, 20});
  fill_unused_slots(inputs, NAN);
  if (is_quantised) quantise(inputs, DType::e5m2, {6, 2});
  check_closely(inputs, run(inputs));
}

TEST_CASE("the scales of tokens may lie far apart, and far outside f16", "[mixed_decode]") {
  const Index queries = GENERATE(2, 40);
  const int exponent = GENERATE(-40, 30);
  reference::Inputs inputs =
      decoding({.queries = queries, .heads = 6, .key_heads = 2, .head_size = 32, .scale = 0.5F});
  inputs.options.out.dtype = DType::f32;
  inputs["kv_lengths"] = offsets({290});
  quantise(inputs, DType::i8, {1, 300, 2});
  HostTensor& scales = inputs["v_scale"];
  for (int i = 0; i < scales.count(); ++i)
    scales.set(i, std::ldexp(i % 3 == 0 ? -scales.get(i) : scales.get(i), exponent + i * 7 % 31));
  fill_unused_slots(inputs, NAN);
  check_closely(inputs, run(inputs));
}

TEST_CASE("mistakes with pages, scales and splits are named", "[decode]") {
  const auto refusal = [](const std::function<void(reference::Inputs&)>& change) {
    reference::Inputs inputs = Case{.batch = 2, .queries = 1}.inputs();
    add_pages(inputs, 2, 3, 16);
    inputs["kv_lengths"] = offsets({5, 40});
    change(inputs);
    return message_of<std::invalid_argument>([&] { run(inputs); });
  };
  CHECK_THAT(refusal([](auto& x) { x.tensors.erase("kv_lengths"); }),
             contains("kv_lengths beside page_table"));
  CHECK_THAT(refusal([](auto& x) {
               x["page_table"].sizes = {3, 2};
             }),
             contains("page_table: expected the shape [2, 2]"));
  CHECK_THAT(refusal([](auto& x) {
               x["kv_starts"] = offsets({0, 0, 0});
             }),
             contains("kv_starts: expected the shape [2]"));
  CHECK_THAT(refusal([](auto& x) { x["k_scale"] = floats({1}); }),
             contains("k_scale: expected k and v in e4m3, e5m2 or i8"));
  CHECK_THAT(refusal([](auto& x) { x["k"].dtype = DType::i8; }),
             contains("v: expected the type i8"));
  CHECK_THAT(refusal([](auto& x) { quantise(x, DType::i8, {3}); }),
             contains("k_scale: expected a shape that broadcasts"));
  CHECK_THAT(refusal([](auto& x) { x["grad_out"] = x["q"]; }), contains("the forward alone"));
  CHECK_THAT(refusal([](auto& x) { x.options.splits = 257; }),
             contains("splits: expected a count"));
  CHECK_THAT(refusal([](auto& x) { x.options = {.dropout = {0.5F}, .splits = 2}; }),
             contains("does not support dropout"));
  CHECK_THAT(refusal([](auto& x) { x.options = {.family = "portable", .splits = 2}; }),
             contains("'portable' is forced"));
}

}  // namespace
}  // namespace attnjit::testing
