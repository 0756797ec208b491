// The steps of inference engines: packed mixes of prompts, chunks, drafts and decodes. On Hopper
// they go to the serving family, and elsewhere to the others.

#include <cmath>
#include <numeric>

#include "runtime/reference/staged_call.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/decode.hpp"
#include "tests/support/draws.hpp"
#include "tests/support/seeds.hpp"

namespace attnjit::testing {
namespace {

using Index = std::int64_t;

struct Request {
  Index queries;
  Index keys;
};

void set_lengths(reference::Inputs& inputs, const std::vector<Request>& requests) {
  std::vector<Index> starts{0};
  std::vector<Index> lengths;
  for (const auto& [queries, keys] : requests) {
    starts.push_back(starts.back() + queries);
    lengths.push_back(keys);
  }
  inputs["q_starts"] = offsets(starts);
  inputs["kv_lengths"] = offsets(lengths);
}

// `sizes.queries` is the count of spare rows after the last sequence, as a CUDA graph has them.
reference::Inputs step(Case sizes, const std::vector<Request>& requests, Index page_size) {
  Index longest = 1;
  for (const auto& [queries, keys] : requests) {
    sizes.queries += queries;
    longest = std::max(longest, keys);
  }
  sizes.keys = 1;
  sizes.causal = Causal::bottom_right;
  if (architecture().capability < 80) sizes.dtype = DType::f16;
  reference::Inputs inputs = sizes.inputs();
  add_pages(inputs, std::ssize(requests), (longest - 1) / page_size + 1, page_size);
  set_lengths(inputs, requests);
  return inputs;
}

constexpr Case kGrouped{.queries = 0, .heads = 6, .key_heads = 2};
constexpr Case kLatent{.queries = 0,
                       .heads = 40,
                       .head_size = 576,
                       .value_size = 512,
                       .scale = 0.05F,
                       .values_in_keys = true};

// Like a trained model's: a few large channels, and scores that spread widely.
void sharpen(reference::Inputs& inputs) {
  for (const char* const name : {"q", "k"})
    refill(inputs[name], [](Index, Index column, float x) { return column % 29 == 3 ? 4 * x : x; });
}

Request draw_request(Draws& draws, Index longest) {
  const Index context = draws.between(0, draws.one_in(3) ? longest : longest / 6);
  switch (draws.between(0, 6)) {
    case 0:
      return {context / 6, context / 6};  // a prompt, or a spare sequence
    case 1: {
      const Index chunk = draws.between(9, longest / 8);
      return {chunk, context + chunk};
    }
    case 2: {
      const Index draft = draws.between(2, 8);
      return {draft, context + draft};
    }
    default:
      return {1, context + 1};
  }
}

// Few choices here change a kernel's text, so a thousand seeds compile few kernels.
reference::Inputs draw_step(int seed) {
  Draws draws(seed);
  const bool is_latent = seed % 8 == 7;
  Case sizes = is_latent ? kLatent : Case{.head_size = draws.one_in(2) ? 128 : 64};
  sizes.seed = seed;
  sizes.queries = draws.one_in(3) ? 0 : draws.between(1, 140);
  sizes.dtype = draws.one_in(4) ? DType::f16 : DType::bf16;
  sizes.key_heads = is_latent ? 1 : draws.between(1, 3);
  sizes.heads = sizes.key_heads * draws.between(1, is_latent ? 24 : 8);
  if (!is_latent && draws.one_in(4)) sizes.window = {draws.between(0, 300), 0};
  std::vector<Request> requests(draws.between(1, is_latent ? 3 : 7));
  for (Request& request : requests) request = draw_request(draws, is_latent ? 300 : 1200);
  constexpr std::array<Index, 6> kPageSizes{1, 16, 64, 256, 3, 48};
  reference::Inputs inputs = step(sizes, requests, kPageSizes.at(draws.between(0, 5)));
  inputs.options.batch_invariant = draws.one_in(6);
  if (draws.one_in(2)) sharpen(inputs);
  if (seed % 8 == 3) {
    inputs["sinks"] = draws.noise(DType::f32, {sizes.heads});
    inputs.options.softcap = 20;
  }
  fill_unused_slots(inputs, NAN);
  constexpr std::array kCaches{DType::e4m3, DType::e5m2, DType::i8};
  if (seed % 3 == 1) {
    quantise(inputs, kCaches.at(seed / 3 % 3),
             {draws.size_or_one(std::ssize(requests)), draws.size_or_one(sizes.key_heads)});
  }
  return inputs;
}

TEST_CASE("random steps, with every type of cache and size of page", "[random_serving]") {
  for (const int seed : seeds(8)) {
    CAPTURE(seed);
    const reference::Inputs inputs = draw_step(seed);
    CHECK_NOTHROW(check(inputs, run(inputs)));
  }
}

TEST_CASE("a step goes to one kernel, whatever its mix", "[serving]") {
  if (!runs_hopper()) {
    WARN("skipped: only Hopper has the serving family");
    return;
  }
  const auto kernel_for = [](const std::vector<Request>& requests) {
    const reference::Inputs inputs = step(kGrouped, requests, 16);
    const Explanation found = explain(reference::describe(inputs));
    CHECK(found.family == "serving");
    CHECK(found.warnings.empty());
    return found.kernel + found.schedule;
  };
  CHECK(kernel_for(std::vector<Request>(50, {1, 90})) == kernel_for({{2000, 2000}}));
}

TEST_CASE("one long context among short ones is split, and merged", "[serving]") {
  Case sizes = kGrouped;
  sizes.heads = 3;
  sizes.key_heads = 1;
  sizes.queries = 45;
  reference::Inputs inputs =
      step(sizes, {{2, 9}, {GENERATE(1, 50), 4000}, {0, 0}, {3, 130}}, GENERATE(1, 48));
  sharpen(inputs);
  fill_unused_slots(inputs, NAN);
  const Tensors outputs = run(inputs);
  check_closely(inputs, outputs);
  CHECK(same_bits(outputs, run(inputs)));
}

TEST_CASE("many sequences of both kinds each get their own rows", "[serving]") {
  std::vector<Request> requests(1100, {0, 0});
  for (Index i = 0; i < 1100; i += 27) requests[i] = {i % 5 == 0 ? 50 : 1, 50 + i % 100};
  const reference::Inputs inputs = step(kGrouped, requests, 150);
  check_closely(inputs, run(inputs));
}

TEST_CASE("a query's bits do not depend on how its prompt is cut", "[serving]") {
  Case sizes = GENERATE(Case(kGrouped), Case(kLatent));
  const Index tokens = sizes.values_in_keys ? 100 : 400;
  if (sizes.values_in_keys) sizes.heads = 3;
  reference::Inputs inputs = step(sizes, {{tokens, tokens}}, 16);
  inputs.options.batch_invariant = true;
  sharpen(inputs);
  const Tensors whole = run(inputs);
  check_closely(inputs, whole);

  // Each chunk is a sequence of its own, and all share the prompt's pages.
  std::vector<Request> chunks;
  for (Index done = 0, size = 1; done < tokens; size = size * 7 % 61) {
    chunks.push_back({std::min(size, tokens - done), std::min(done + size, tokens)});
    done = chunks.back().keys;
  }
  set_lengths(inputs, chunks);
  HostTensor& table = inputs["page_table"];
  const std::string pages = table.bytes;
  for (table.sizes[0] = 1; table.sizes[0] < std::ssize(chunks); ++table.sizes[0])
    table.bytes += pages;
  const Tensors cut = run(inputs);
  CHECK((cut.at("out").bytes == whole.at("out").bytes));
  CHECK((cut.at("lse").bytes == whole.at("lse").bytes));
}

TEST_CASE("latent attention, and wide heads with values of their own", "[serving]") {
  Case sizes = kLatent;
  std::tie(sizes.head_size, sizes.values_in_keys) =
      GENERATE(table<Index, bool>({{576, true}, {512, true}, {512, false}}));
  reference::Inputs inputs = step(sizes, {{2, 70}, {1, 900}}, 64);
  sharpen(inputs);
  fill_unused_slots(inputs, NAN);
  check_closely(inputs, run(inputs));
}

}  // namespace
}  // namespace attnjit::testing
