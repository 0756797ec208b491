// In a packed batch with batch_invariant, a query's bits go by neither the other sequences nor the
// chunks that its prompt comes in.

#include <cmath>
#include <numeric>

#include "runtime/reference/scores.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/decode.hpp"

namespace attnjit::testing::invariance {
namespace {

constexpr std::int64_t kPageSize = 8;
constexpr std::int64_t kContext = 123;  // keys before the first query's

// Each chunk of the prompt is a sequence of its own, with the same pages.
reference::Inputs in_chunks(reference::Inputs inputs, const std::vector<std::int64_t>& q_starts) {
  HostTensor& table = inputs["page_table"];
  const std::string pages = table.bytes;
  std::vector<std::int64_t> lengths(q_starts.begin() + 1, q_starts.end());
  for (std::int64_t& length : lengths) length += kContext;
  for (; table.sizes[0] < std::ssize(lengths); ++table.sizes[0]) table.bytes += pages;
  inputs["q_starts"] = offsets(q_starts);
  inputs["kv_lengths"] = offsets(lengths);
  return inputs;
}

reference::Inputs prompt(const Case& sizes) {
  reference::Inputs inputs = decoding(sizes);
  inputs.options.batch_invariant = true;
  add_pages(inputs, 1, (kContext + sizes.queries) / kPageSize + 1, kPageSize);
  return inputs;
}

void check_chunkings(const reference::Inputs& inputs) {
  const std::int64_t queries = inputs["q"].sizes[1];
  const Tensors whole = run(in_chunks(inputs, {0, queries}));
  check(in_chunks(inputs, {0, queries}), whole);
  std::vector<std::int64_t> singly(queries + 1);
  std::iota(singly.begin(), singly.end(), 0);
  CHECK(same_bits(whole, run(in_chunks(inputs, singly))));
  CHECK(same_bits(whole, run(in_chunks(inputs, {0, 1, 1, 6, queries - 2, queries}))));
}

TEST_CASE("a query's bits are the same in any chunk", "[invariance]") {
  // Without a bound that matters, a window is the causal mask.
  const std::int64_t left = GENERATE(1000, 70);
  reference::Inputs inputs = prompt({.queries = 90,
                                     .heads = 6,
                                     .key_heads = 2,
                                     .head_size = 32,
                                     .window = {left, 0},
                                     .scale = 1});
  check_chunkings(inputs);

  // An engine frees the pages that the window has passed.
  const Tensors whole = run(in_chunks(inputs, {0, 90}));
  inputs["q_starts"] = offsets({89, 90});
  inputs["kv_lengths"] = offsets({kContext + 90});
  const std::int64_t passed = std::max<std::int64_t>(kContext + 89 - left, 0);
  const reference::Sequence sequence = reference::sequences_of(inputs).front();
  for (std::int64_t i = 0; i < passed * 64; ++i)
    inputs["v"].set(reference::stored_row(inputs, sequence, i / 64, 0) * 64 + i % 64, NAN);
  CHECK((rows_of(run(inputs), 89, 1) == rows_of(whole, 89, 1)));
}

TEST_CASE("a scale for each token keeps a query's bits the same in any chunk", "[invariance]") {
  reference::Inputs inputs = prompt({.queries = 50, .heads = 3, .head_size = 32});
  quantise(inputs, DType::i8, {inputs["k"].sizes[0], kPageSize, 1});
  HostTensor& scales = inputs["v_scale"];
  for (int i = 0; i < scales.count(); ++i) scales.set(i, std::ldexp(scales.get(i), -(i % 23)));
  check_chunkings(inputs);
}

TEST_CASE("a latent query's bits are the same in any chunk", "[invariance]") {
  if (architecture().capability < 80) {
    WARN("skipped: needs sm_80");
    return;
  }
  check_chunkings(prompt(
      {.queries = 10, .heads = 5, .head_size = 320, .value_size = 256, .values_in_keys = true}));
}

}  // namespace
}  // namespace attnjit::testing::invariance
