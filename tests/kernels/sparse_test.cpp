// Block lists: what they show, what bad ones do, and how they are built.

#include <cmath>
#include <random>

#include "attnjit/device_buffer.hpp"
#include "runtime/call/tensor_names.hpp"
#include "runtime/reference/staged_call.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/custom.hpp"

namespace attnjit::testing {
namespace {

using Index = std::int64_t;
using Rows = std::vector<std::vector<Index>>;

Listed causal_blocks(Index /*b*/, Index /*h*/, Index row, Index column) {
  return column < row ? Listed::full : column == row ? Listed::partial : Listed::no;
}

void add_causal_mask(reference::Inputs& inputs) {
  add_mask(inputs, "q_idx >= kv_idx", [](Position at) { return at.q_idx >= at.kv_idx; });
}

// The partial and the full blocks of each row, as build_blocks writes them.
std::pair<Rows, Rows> built(const std::string& mask, Index queries, Index keys, Index block,
                            Sampling sampling = Sampling::every_score) {
  const Index rows = (queries + block - 1) / block;
  const Index width = (keys + block - 1) / block;
  std::map<std::string, DeviceBuffer> buffers;
  OutputBlockLists lists{.query_block = block, .key_block = block};
  runtime::for_each_list(lists, [&](const std::string& name, Output& list) {
    list = {buffers.try_emplace(name, 4 * rows * width).first->second.data(), DType::i32,
            name.ends_with("cnt") ? Dims{1, 1, rows} : Dims{1, 1, rows, width}};
  });
  build_blocks({.mask = mask}, queries, keys, lists, sampling);
  const auto read = [&](const std::string& kind) {
    std::vector<std::int32_t> counts(rows * width);
    std::vector<std::int32_t> indices(rows * width);
    buffers.at(kind + "_block_cnt").copy_to(counts.data());
    buffers.at(kind + "_block_idx").copy_to(indices.data());
    Rows found;
    for (Index row = 0; row < rows; ++row)
      found.emplace_back(indices.begin() + row * width,
                         indices.begin() + row * width + counts[row]);
    return found;
  };
  return {read("mask"), read("full")};
}

TEST_CASE("each query head has its own lists, whichever key head it shares", "[sparse]") {
  reference::Inputs inputs =
      Case{.queries = 300, .keys = 300, .heads = 8, .key_heads = 2}.training();
  inputs.options.family = GENERATE("", "portable");
  const auto choose = [](Index, Index head, Index row, Index column) {
    const bool is_listed = head == 5 ? column > 0 : (head + 1) >> (row + column) % 3 & 1;
    return is_listed ? Listed::full : Listed::no;
  };
  add_lists(inputs, 1, 8, choose);
  const Tensors sparse = run(inputs);
  check_closely(inputs, sparse);

  reference::Inputs dense =
      Case{.queries = 300, .keys = 300, .heads = 8, .key_heads = 2}.training();
  HostTensor& mask = dense["mask"] = HostTensor::unwritten(DType::boolean, {8, 300, 300});
  for (Index i = 0; i < mask.count(); ++i)
    mask.bytes[i] =
        choose(0, i / 90000, i / 300 % 300 / 128, i % 300 / 128) == Listed::full ? 1 : 0;
  check_closely(dense, sparse);
}

TEST_CASE("lists for a longer input give right gradients through the LSE, or a size error",
          "[sparse]") {
  reference::Inputs whole = Case{.queries = 384, .keys = 384}.training();
  add_lists(whole, 1, 1, causal_blocks);
  const auto shortened = [&](Index length) {
    reference::Inputs inputs = Case{.queries = length, .keys = length}.training();
    inputs["grad_lse"] = HostTensor::random(DType::f32, {1, 1, length}, 9);
    inputs.tensors.insert(whole.tensors.begin(), whole.tensors.end());
    add_causal_mask(inputs);
    return inputs;
  };
  check_closely(shortened(290), run(shortened(290)));
  CHECK_THROWS_WITH(run(shortened(200)), contains("mask_block_cnt: expected the shape [1, 1, 2]") &&
                                             contains("found [1, 1, 3]") &&
                                             contains("other lengths"));
}

TEST_CASE("the caller's blocks need not be the kernel's, and only partial ones ask the function",
          "[sparse]") {
  reference::Inputs inputs = Case{.batch = 2, .queries = 270, .keys = 330}.training();
  BlockLists& blocks = inputs.options.blocks;
  std::tie(blocks.query_block, blocks.key_block) =
      GENERATE(std::pair(16, 16), std::pair(64, 48), std::pair(192, 32), std::pair(32, 256),
               std::pair(4096, 160));
  CAPTURE(blocks.query_block, blocks.key_block);
  std::minstd_rand engine(blocks.query_block);
  add_lists(inputs, 2, 1,
            [&](Index, Index, Index, Index) { return static_cast<Listed>(engine() % 3); });
  add_causal_mask(inputs);
  check_closely(inputs, run(inputs));
}

TEST_CASE("keys in blocks that no tile meets are never read", "[sparse]") {
  reference::Inputs inputs = Case{.queries = 256, .keys = 512}.inputs();
  add_lists(inputs, 1, 1, [](Index, Index, Index row, Index column) {
    return column == 3 * row ? Listed::full : Listed::no;
  });
  for (const char* const name : {"k", "v"})
    refill(inputs[name],
           [](Index key, Index, float x) { return key >= 128 && key < 384 ? NAN : x; });
  check_closely(inputs, run(inputs));
}

TEST_CASE("short rows of indices over many blocks, with rows and columns that have none",
          "[sparse]") {
  reference::Inputs inputs = Case{.queries = 1500, .keys = 1500}.training();
  inputs.options.blocks = {.query_block = 16, .key_block = 16};
  add_lists(inputs, 1, 1, [](Index, Index, Index row, Index column) {
    return row / 8 != 2 && (column == 0 || column == row * 7 % 60) ? Listed::full : Listed::no;
  });
  check_closely(inputs, run(inputs));
}

TEST_CASE("tiles with far more work than the rest", "[sparse]") {
  reference::Inputs inputs = Case{.queries = 1400, .keys = 1400, .head_size = 16}.training();
  add_lists(inputs, 1, 1, [](Index, Index, Index row, Index column) {
    return row == 3 || (row == column && row != 7) ? Listed::full : Listed::no;
  });
  check_closely(inputs, run(inputs));
}

TEST_CASE("bad lists are named by the check, and keep kernels in bounds without it", "[sparse]") {
  reference::Inputs inputs = Case{.queries = 300, .keys = 300}.training();
  add_lists(inputs, 1, 1, causal_blocks);
  CHECK_NOTHROW(check_blocks(reference::describe(inputs)));
  const auto [name, values, message] = GENERATE(table<std::string, std::vector<Index>, std::string>(
      {{"full_block_cnt", {0, 1, 1 << 30}, "full_block_cnt: expected a count from 0 to 2"},
       {"mask_block_cnt", {1, -5, 1}, "found -5 at [0, 0, 1]"},
       {"mask_block_idx", {0, 3, 2}, "mask_block_idx: expected a block from 0 to 2, found 3"},
       {"mask_block_idx", {0, INT32_MIN, 2}, "at [0, 0, 1, 0]"},
       {"mask_block_idx", {0, 0, 2}, "found 0 in row [0, 0, 1], where mask_block_idx has it"},
       {"full_block_idx", {0, 0, 0, 0, 1, 1}, "full_block_idx: expected each block once"}}));
  inputs[name] = HostTensor::of_integers(DType::i32, inputs[name].sizes, values);
  CHECK_THROWS_WITH(check_blocks(reference::describe(inputs)), contains(message));
  const Tensors outputs = run(inputs);
  // A count beyond its row means that blocks of the last queries are missing.
  const bool lacks_blocks = name == "full_block_cnt";
  for (const char* const result : {"out", "lse", "grad_q", "grad_k"}) {
    CAPTURE(result);
    const HostTensor& values = outputs.at(result);
    Index finite = 0;
    for (Index i = 0; i < values.count(); ++i) finite += std::isnan(values.get(i)) ? 0 : 1;
    CHECK((lacks_blocks ? std::isnan(values.get(values.count() - 1)) : finite == values.count()));
  }
}

TEST_CASE("lists of the wrong form are refused with a likely cause", "[sparse]") {
  reference::Inputs inputs =
      Case{.batch = 2, .queries = 300, .keys = 600, .heads = 4, .key_heads = 2}.inputs();
  add_lists(inputs, 1, 1, causal_blocks);
  const auto refusal = [&](const std::function<void(BlockLists&)>& change) -> std::string {
    Attention call = reference::describe(inputs);
    change(call.blocks);
    return message_of<std::invalid_argument>([&] { workspace_bytes(call); });
  };
  CHECK(refusal([](auto& l) { l.full_block_cnt = l.full_block_idx = {}; }) == "nothing was thrown");
  CHECK_THAT(refusal([](auto& l) { l.full_block_idx = {}; }),
             contains("found only full_block_cnt"));
  CHECK_THAT(refusal([](auto& l) { l.mask_block_cnt = l.mask_block_idx = {}; }),
             contains("beside the full"));
  CHECK_THAT(refusal([](auto& l) { l.mask_block_idx.dtype = DType::i64; }),
             contains("expected the type i32"));
  CHECK_THAT(refusal([](auto& l) { std::swap(l.mask_block_cnt, l.mask_block_idx); }),
             contains("swapped"));
  CHECK_THAT(refusal([](auto& l) { l.full_block_cnt.sizes[0] = 3; }),
             contains("another batch size"));
  CHECK_THAT(refusal([](auto& l) { l.full_block_cnt.sizes[1] = 2; }), contains("heads of q"));
  CHECK_THAT(refusal([](auto& l) { l.full_block_idx.sizes[3] = 6; }), contains("[2, 4, 3, 5]"));
  CHECK_THAT(refusal([](auto& l) { l.query_block = 64; }), contains("other blocks than 64 by 128"));
  CHECK_THAT(refusal([](auto& l) { l.key_block = 24; }), contains("multiples of 16"));
}

TEST_CASE("lists are built exactly, by the scores that exist", "[sparse]") {
  CHECK(built("q_idx >= kv_idx", 48, 48, 16) ==
        std::pair(Rows{{0}, {1}, {2}}, Rows{{}, {0}, {0, 1}}));
  CHECK(built("q_idx >= kv_idx", 257, 257, 128) ==
        std::pair(Rows{{0}, {1}, {}}, Rows{{}, {0}, {0, 1, 2}}));
  CHECK(built("kv_idx == 1", 16, 16, 16).first == Rows{{0}});
  CHECK(built("kv_idx == 1", 16, 16, 16, Sampling::five_points) == std::pair(Rows(1), Rows(1)));
  CHECK(built("kv_idx == 8", 16, 16, 16, Sampling::five_points).first == Rows{{0}});
  CHECK(built("kv_idx % 65536 == 1", 1, 70000, 16).first == Rows{{0, 4096}});
}

TEST_CASE("a mask function alone may have more runs than the workspace holds", "[sparse]") {
  reference::Inputs inputs = Case{.queries = 3, .keys = 36000, .head_size = 8}.inputs();
  inputs.options.family = "portable";
  add_mask(inputs, "kv_idx / 64 % 2 == 0", [](Position at) { return at.kv_idx / 64 % 2 == 0; });
  check_closely(inputs, run(inputs));
}

TEST_CASE("the workspace of a long sparse call goes by its lists", "[sparse]") {
  const auto extra_bytes = [](Index length, Index width) {
    const Input matrix{nullptr, DType::bf16, {1, length, 1, 128}};
    Attention call{.q = matrix, .k = matrix, .v = matrix};
    const std::size_t dense = workspace_bytes(call, {.out = matrix});
    call.blocks = {{nullptr, DType::i32, {1, 1, length / 128}},
                   {nullptr, DType::i32, {1, 1, length / 128, width}}};
    return static_cast<double>(workspace_bytes(call, {.out = matrix}) - dense);
  };
  CHECK(extra_bytes(1 << 18, 21) < 18 * (2048 * 21 * 4));
  CHECK(extra_bytes(1 << 22, 21) <= 16 * extra_bytes(1 << 18, 21));
}

}  // namespace
}  // namespace attnjit::testing
