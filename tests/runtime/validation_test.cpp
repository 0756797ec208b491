#include <cmath>
#include <stdexcept>

#include "runtime/call/shape.hpp"
#include "runtime/cuda/driver.hpp"
#include "runtime/plan/kernel_store.hpp"
#include "runtime/reference/staged_call.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"

namespace attnjit::testing {
namespace {

reference::Inputs valid_inputs() {
  return Case{.batch = 2, .queries = 3, .keys = 5, .heads = 4, .key_heads = 2}.inputs();
}

// A refusal must come before any compile, and leave the outputs alone.
void expect_refusal(const std::string& message, const std::function<void(Attention&)>& spoil) {
  reference::StagedCall staged(valid_inputs());
  spoil(staged.call);
  const int compiles = runtime::compile_count();
  CHECK_THAT(message_of<std::invalid_argument>([&] { forward(staged.call); }), contains(message));
  CHECK(runtime::compile_count() == compiles);
  CHECK(staged.outputs().at("out").bytes.find_first_not_of('\xff') == std::string::npos);
}

TEST_CASE("what cannot go with key_indices or with scales for each token", "[validation]") {
  const auto expect_with_indices = [](const char* message, void (*spoil)(Attention&)) {
    expect_refusal(message, [&](Attention& call) {
      call.key_indices = {call.q.data, DType::i32, {2, 3, 4}};
      spoil(call);
    });
  };
  expect_with_indices("no causal mask or window beside key_indices",
                      [](Attention& call) { call.window.left = 2; });
  expect_with_indices("no kv_lengths beside key_indices",
                      [](Attention& call) { call.kv_lengths = call.key_indices; });
  expect_with_indices("no dropout beside key_indices",
                      [](Attention& call) { call.dropout.rate = 0.5; });
  expect_with_indices("key_indices: expected the shape [2, 3, 4]",
                      [](Attention& call) { call.key_indices.sizes[1] = 1; });
  expect_with_indices("key_indices: expected the type i32",
                      [](Attention& call) { call.key_indices.dtype = DType::i64; });
  expect_with_indices("each query's to be contiguous, found a stride of 2", [](Attention& call) {
    call.key_indices.strides = {24, 8, 2};
  });
  expect_with_indices("k: expected fewer than 2^31 slots",
                      [](Attention& call) { call.k.sizes[0] = 1 << 30; });

  const auto expect_with_scales = [](const char* message, void (*spoil)(Attention&)) {
    expect_refusal(message, [&](Attention& call) {
      call.k.dtype = call.v.dtype = DType::e5m2;
      call.k_scale = call.v_scale = {call.q.data, DType::f32, {2, 5, 2}};
      spoil(call);
    });
  };
  expect_with_scales("v_scale: expected the shape [2, 5, 2] (the cache's",
                     [](Attention& call) { call.v_scale = {}; });
  expect_with_scales("k_scale: expected the shape [2, 5, 2]",
                     [](Attention& call) { call.k_scale.sizes = {2}; });
  expect_with_scales("expanded along the heads, as k is", [](Attention& call) {
    call.k.strides = call.v.strides = {320, 64, 0, 1};
  });
}

TEST_CASE("only a view of the first columns of wide keys is latent", "[validation]") {
  const reference::Inputs inputs =
      Case{.keys = 5, .head_size = 576, .value_size = 512, .values_in_keys = true}.inputs();
  const auto is_latent = [&](const std::function<void(Attention&)>& change) {
    Attention call = reference::describe(inputs);
    change(call);
    return runtime::Shape(call).values_in_keys;
  };
  CHECK(is_latent([](Attention&) {}));
  CHECK(is_latent([](Attention& call) { call.v.strides[0] = 7; }));  // of an axis of size one
  CHECK(is_latent([](Attention& call) { call.v = call.k; }));
  CHECK(is_latent([](Attention& call) { call.k.data = call.v.data = nullptr; }));
  CHECK_FALSE(is_latent([](Attention& call) { call.v.strides = {}; }));
  CHECK_FALSE(is_latent(
      [](Attention& call) { call.v.data = static_cast<const char*>(call.v.data) + 128; }));
  CHECK_FALSE(is_latent([](Attention& call) { call.v.sizes[3] = 640; }));
  CHECK_FALSE(is_latent([](Attention& call) {
    call.k.data = nullptr;
    call.v = call.k;
  }));
}

TEST_CASE("wrong shapes", "[validation]") {
  expect_refusal(
      "q: expected the shape [batch, length, heads, size], or that with no head axis or two, found "
      "[3, 64]",
      [](Attention& call) {
        call.q.sizes = {3, 64};
      });
  expect_refusal("k: expected 3 axes, as q has", [](Attention& call) {
    call.q.sizes = {2, 3, 64};
  });
  expect_refusal("found [2, -5, 2, 64]", [](Attention& call) { call.k.sizes[1] = -5; });
  expect_refusal("k: expected the shape [2, 5, 2, 64]",
                 [](Attention& call) { call.k.sizes[0] = 1; });
  expect_refusal("k: expected the shape [2, 5, 2, 64]",
                 [](Attention& call) { call.k.sizes[3] = 128; });
  expect_refusal("v: expected the shape [2, 5, 2, 64]",
                 [](Attention& call) { call.v.sizes[1] = 4; });
  expect_refusal("divides q's 4, found 3",
                 [](Attention& call) { call.k.sizes[2] = call.v.sizes[2] = 3; });
  expect_refusal("divides q's 4, found 0",
                 [](Attention& call) { call.k.sizes[2] = call.v.sizes[2] = 0; });
  expect_refusal("out: expected the shape [2, 3, 4, 64]", [](Attention& call) { call.out = {}; });
  expect_refusal("lse: expected the shape [2, 4, 3]", [](Attention& call) {
    call.lse.sizes = {2, 3, 4};
  });
  for (const std::int64_t size : {0, 65537}) {
    expect_refusal("head size from 1 to 65536, found " + std::to_string(size),
                   [&](Attention& call) { call.q.sizes[3] = call.k.sizes[3] = size; });
  }
  CHECK_THROWS_AS(Dims({1, 1, 1, 1, 1, 1, 1, 1, 1}), std::invalid_argument);
}

TEST_CASE("wrong types and options", "[validation]") {
  expect_refusal("v: expected the type bf16, found f16",
                 [](Attention& call) { call.v.dtype = DType::f16; });
  expect_refusal("lse: expected the type f32",
                 [](Attention& call) { call.lse.dtype = DType::bf16; });
  expect_refusal("f16, bf16 or f32, found i32", [](Attention& call) {
    call.q.dtype = call.k.dtype = call.v.dtype = call.out.dtype = DType::i32;
  });
  expect_refusal("unknown kernel family 'flash'", [](Attention& call) { call.family = "flash"; });
  expect_refusal("scale: expected a finite number", [](Attention& call) { call.scale = NAN; });
  expect_refusal("causal: expected", [](Attention& call) { call.causal = static_cast<Causal>(7); });
  expect_refusal("unknown field 'warps'", [](Attention& call) { call.schedule = "warps=4"; });
}

TEST_CASE("wrong features", "[validation]") {
  for (const float rate : {-0.1F, 1.1F, NAN}) {
    expect_refusal("dropout: expected a rate from 0 to 1",
                   [&](Attention& call) { call.dropout.rate = rate; });
  }
  expect_refusal("softcap: expected", [](Attention& call) { call.softcap = 0; });
  expect_refusal("window: expected a left reach", [](Attention& call) { call.window.left = -2; });
  expect_refusal(
      "bias: expected a shape that broadcasts to [2, 4, 3, 5] (batch, heads, queries, keys), found "
      "[2, 3, 5]",
      [](Attention& call) {
        call.bias = {call.q.data, DType::bf16, {2, 3, 5}};
      });
  expect_refusal("bias: expected the type bf16, found f16", [](Attention& call) {
    call.bias = {call.q.data, DType::f16, {5}};
  });
  expect_refusal("mask: expected the type bool", [](Attention& call) {
    call.mask = {call.q.data, DType::f32, {5}};
  });
  expect_refusal("sinks: expected the shape [4]", [](Attention& call) {
    call.sinks = {call.q.data, DType::f32, {2}};
  });
  expect_refusal("found only q_starts", [](Attention& call) {
    call.q_starts = {call.q.data, DType::i32, {2}};
  });
  expect_refusal("a batch size of 1 for packed", [](Attention& call) {
    call.q_starts = call.kv_starts = {call.q.data, DType::i32, {2}};
  });
  expect_refusal("workspace: expected", [](Attention& call) {
    call.kv_lengths = {call.q.data, DType::i32, {2}};
  });
}

TEST_CASE("a wrong backward", "[validation]") {
  reference::StagedCall staged(Case{.queries = 3, .keys = 5}.training());
  const auto refusal = [&] {
    return message_of<std::invalid_argument>([&] { backward(staged.call, staged.gradients); });
  };
  // The tickets, the terms, and the common keys' table.
  constexpr std::size_t kBytes = 64 + 3 * 16 + 64 * 2 + 16 + 4;
  CHECK_THAT(refusal(), contains(fmt::format("workspace: expected {} bytes", kBytes)));
  const DeviceBuffer workspace(kBytes);
  staged.call.workspace = {workspace.data(), kBytes};
  staged.gradients.v = staged.gradients.k;
  CHECK_THAT(refusal(), contains("grad_k: expected memory of its own"));
  staged.gradients.bias = staged.gradients.q;
  CHECK_THAT(refusal(), contains("grad_bias: expected a call that has a bias"));
  staged.gradients.k = staged.gradients.q;
  CHECK_THAT(refusal(), contains("grad_k: expected the shape [1, 5, 1, 64]"));
  staged.gradients.out = {};
  CHECK_THAT(refusal(), contains("grad_out: expected the shape [1, 3, 1, 64]"));
  staged.call.lse = staged.call.statistics = {};
  CHECK_THAT(refusal(), contains("statistics: expected"));
}

TEST_CASE("memory that the kernel cannot take", "[validation]") {
  expect_refusal("v: expected device memory, found a null pointer",
                 [](Attention& call) { call.v.data = nullptr; });
  expect_refusal("k: expected an address that is a multiple of 2 bytes",
                 [](Attention& call) { call.k.data = static_cast<const char*>(call.k.data) + 1; });
  expect_refusal("found -8 elements", [](Attention& call) { call.q.strides = {8, -8, 8, 1}; });
  expect_refusal("q: expected 4 strides", [](Attention& call) { call.q.strides = {64, 1}; });
  expect_refusal("out: expected elements that do not overlap", [](Attention& call) {
    call.out.strides = {768, 128, 64, 1};
  });
  expect_refusal("lse: expected elements that do not overlap", [](Attention& call) {
    call.lse.strides = {0, 3, 1};
  });
  expect_refusal("out: expected memory of its own, found that of q",
                 [](Attention& call) { call.q.data = call.out.data; });
}

TEST_CASE("a refused call shows its inputs and the forced family's reasons", "[validation]") {
  for (const char* const part :
       {"serves the forward of this call on sm_",
        "\n  q: bf16 [2, 3, 4, 64], strides [8, 8, 8, 2]\n",
        "k: bf16 [2, 5, 2, 64], 2 bytes past a multiple of 16", "causal: top-left",
        "does not support matrices whose rows are not contiguous",
        "the hopper family, which is forced, "}) {
    expect_refusal(part, [](Attention& call) {
      call.q.strides = {8, 8, 8, 2};
      call.k.data = static_cast<const char*>(call.k.data) + 2;
      call.causal = Causal::top_left;
      call.family = "hopper";
    });
  }
}

TEST_CASE("sizes past the limits", "[validation]") {
  constexpr std::int64_t kHuge = std::int64_t{1} << 62;
  expect_refusal("q: expected a length of at most",
                 [](Attention& call) { call.q.sizes[1] = kHuge; });
  expect_refusal("below 2^31", [](Attention& call) { call.q.sizes[2] = kHuge; });
  expect_refusal("below 2^40 bytes", [](Attention& call) { call.q.strides = {kHuge, 8, 8, 1}; });
}

TEST_CASE("host memory is refused by a GPU, and taken by the emulator", "[validation]") {
  const reference::Inputs inputs = valid_inputs();
  reference::StagedCall staged(inputs);
  staged.call.k.data = inputs["k"].bytes.data();
  if (runtime::driver().emulated) {
    forward(staged.call);
    check_closely(inputs, staged.outputs());
  } else {
    CHECK_THROWS_WITH(forward(staged.call), contains("k: expected device memory"));
  }
}

}  // namespace
}  // namespace attnjit::testing
