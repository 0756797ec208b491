#include <cmath>

#include "runtime/reference/staged_call.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"

namespace attnjit::testing {
namespace {

using Index = std::int64_t;
using Words = std::array<std::uint32_t, 4>;

Words philox(Words x, std::uint32_t low_key, std::uint32_t high_key) {
  for (int round = 0; round < 7; ++round, low_key += 0x9E3779B9, high_key += 0xBB67AE85) {
    const std::uint64_t a = x[0] * 0xD2511F53ULL;
    const std::uint64_t b = x[2] * 0xCD9E8D57ULL;
    x = {static_cast<std::uint32_t>(b >> 32) ^ x[1] ^ low_key, static_cast<std::uint32_t>(b),
         static_cast<std::uint32_t>(a >> 32) ^ x[3] ^ high_key, static_cast<std::uint32_t>(a)};
  }
  return x;
}

// The formula in docs/training.md.
bool is_kept(const Dropout& dropout, std::uint32_t sequence, std::uint32_t head, std::uint32_t i,
             std::uint32_t j) {
  const Words stream = philox({static_cast<std::uint32_t>(dropout.offset),
                               static_cast<std::uint32_t>(dropout.offset >> 32), sequence, head},
                              dropout.seed, dropout.seed >> 32);
  const Words words = philox({i & ~8U, j & ~9U, stream[0], stream[1]}, 0x4AB325AA, 0x9B91E8E2);
  const std::uint32_t draw = words.at(i / 8 % 2 + j / 8 % 2 * 2) >> j % 2 * 16 & 0x7fff;
  return draw >= std::lround(dropout.rate * 0x8000);
}

reference::Inputs with_dropout(const Case& call, const Dropout& dropout) {
  reference::Inputs inputs = call.training();
  inputs.options.dropout = dropout;
  return inputs;
}

constexpr Case kCall{.queries = 130, .keys = 130, .heads = 2, .causal = Causal::top_left};

TEST_CASE("both passes drop the same weights, whatever the schedule", "[dropout]") {
  const auto inputs = with_dropout(kCall, {0.1F, 5, 6});
  check_closely(inputs, run(inputs, GENERATE("", "block_n=48,dq.block_n=32,dkv.block_n=16")));
}

TEST_CASE("the lowest and highest rates", "[dropout]") {
  const Dropout dropout{GENERATE(0.002F, 0.5F, 0.51F, 0.997F, 0.9998F), 5, 6};
  CAPTURE(dropout.rate);
  const auto inputs = with_dropout(kCall, dropout);
  const Tensors outputs = run(inputs);
  check(inputs, outputs);
  const HostTensor& keep = outputs.at("keep");
  Index differences = 0;
  for (Index at = 0; at < keep.count(); ++at) {
    const bool kept = is_kept(dropout, 0, at / 130 / 130, at / 130 % 130, at % 130);
    differences += kept != (keep.integer(at) != 0) ? 1 : 0;
  }
  CHECK(differences == 0);
  CHECK(keep.bytes.find('\1') != std::string::npos);
}

TEST_CASE("a rate that rounding would change too much is refused", "[dropout]") {
  const auto accepts = [](float rate) {
    return workspace_bytes(reference::describe(with_dropout(kCall, {rate}))) == 0;
  };
  CHECK(accepts(1 - 0x1p-15F));
  for (const float rate : {0.99995F, 0.99999F, std::nextafter(1.F, 0.F)}) {
    CHECK_THAT(message_of<std::invalid_argument>([&] { accepts(rate); }),
               contains("would change the share that is kept"));
  }
}

TEST_CASE("a rate of one drops everything, and leaves the LSE", "[dropout]") {
  const auto inputs = with_dropout(kCall, {1});
  const Tensors outputs = run(inputs);
  check(inputs, outputs);
  CHECK(outputs.at("keep").bytes.find('\1') == std::string::npos);
}

HostTensor keep_mask(const Attention& call) {
  auto keep = HostTensor::unwritten(
      DType::boolean, {call.q.sizes[0], call.q.sizes[2], call.q.sizes[1], call.k.sizes[1]});
  const DeviceBuffer buffer(keep.bytes.size());
  dropout_mask(call, {buffer.data(), keep.dtype, keep.sizes});
  buffer.copy_to(keep.bytes.data());
  return keep;
}

TEST_CASE("the mask follows its formula, and looks independent", "[dropout]") {
  constexpr Index kSide = 200;
  const Dropout dropout{0.3F, 0xfedcba9876543210, 0x100000002};
  const auto inputs =
      with_dropout({.batch = 2, .queries = kSide, .keys = kSide, .heads = 2}, dropout);
  const HostTensor keep = keep_mask(reference::describe(inputs));
  Index differences = 0;
  for (Index at = 0; at < keep.count(); ++at) {
    const bool kept = is_kept(dropout, at / kSide / kSide / 2, at / kSide / kSide % 2,
                              at / kSide % kSide, at % kSide);
    differences += kept != (keep.integer(at) != 0) ? 1 : 0;
  }
  CHECK(differences == 0);

  // Neighbours within one Philox call, in the next one, and in other heads and sequences.
  for (const Index distance : {Index{0}, Index{1}, Index{2}, Index{8}, kSide, 8 * kSide,
                               kSide * kSide, 2 * kSide * kSide}) {
    double both = 0;
    for (Index at = 0; at < keep.count(); ++at)
      both += static_cast<double>(keep.integer(at) * keep.integer((at + distance) % keep.count()));
    CAPTURE(distance);
    CHECK(std::abs(both / static_cast<double>(keep.count()) - (distance == 0 ? 0.7 : 0.49)) <
          0.006);
  }
}

TEST_CASE("a state on the device adds to the seed and offset, and can be advanced", "[dropout]") {
  auto inputs = with_dropout(kCall, {0.1F, 2, 2});
  inputs["dropout_state"] = HostTensor::of_integers(DType::i64, {2}, {3, 3});
  reference::StagedCall staged(inputs);
  advance_dropout({const_cast<void*>(staged.call.dropout.state.data), DType::i64, {2}});
  staged.run();
  CHECK(same_bits(staged.outputs(), run(with_dropout(kCall, {0.1F, 5, 6}))));
}

}  // namespace
}  // namespace attnjit::testing
