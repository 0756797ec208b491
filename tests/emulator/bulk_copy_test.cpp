// Bulk copies and reductions between shared and global memory.

#include <bit>

#include "tests/emulator/small_kernel.hpp"

namespace attnjit::testing::bulk_copy {
namespace {

const std::string kFill = "st.shared.v4.b32 [tile], {1, 2, 3, 4};";
const std::string kFencedFill = kFill + "fence.proxy.async;";
const std::string kStore = "cp.async.bulk.global.shared::cta.bulk_group [words], [tile], 16;";
const std::string kCommit = "cp.async.bulk.commit_group;";
const std::string kWait = "cp.async.bulk.wait_group 0;";
const std::string kWaitForRead = "cp.async.bulk.wait_group.read 0;";

// The first word of the destination, as the thread sees it after `steps`.
std::uint32_t seen_after(const std::string& steps) {
  const Words words = SmallKernel{kFencedFill + kStore + steps +
                                  "ld.global.cg.u32 a, [words]; st.global.u32 [words+16], a;" +
                                  kCommit + kWaitForRead}
                          .run(Words(5));
  CHECK(Words(words.begin(), words.begin() + 4) == Words{1, 2, 3, 4});
  return words[4];
}

TEST_CASE("a bulk store lands at a full wait that covers it, or at the block's end", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  CHECK(seen_after(kCommit + kWait) == 1);
  CHECK(seen_after(kCommit + kCommit + "cp.async.bulk.wait_group 1;") == 1);
  CHECK(seen_after(kCommit + "cp.async.bulk.wait_group 1;") == 0);
  CHECK(seen_after(kCommit + kWaitForRead) == 0);
  CHECK(seen_after(kWait) == 0);
}

TEST_CASE("a bulk store holds its source until its own thread waits", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const std::string overwrite = "st.shared.b32 [tile+4], 9;";
  CHECK(seen_after(kCommit + kWaitForRead + overwrite + kWait) == 1);
  CHECK_THAT(SmallKernel{kFencedFill + kStore + kCommit + overwrite + kWait}.fault(),
             contains("offset 4 was overwritten"));
  const SmallKernel another_waits{
      .body = kFencedFill + "@first_thread " + kStore + kCommit + "@!first_thread " + kWait,
      .threads = 2};
  CHECK_THAT(another_waits.fault(), contains("ends before a bulk store has read"));
}

TEST_CASE("a bulk store needs a proxy fence for shared memory before it", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const std::string end = kCommit + kWait;
  CHECK_THAT(SmallKernel{kFill + kStore + "fence.proxy.async;" + end}.fault(),
             contains("no fence.proxy.async"));
  CHECK_THAT(SmallKernel{kFill + "fence.proxy.async.global;" + kStore + end}.fault(),
             contains("no fence.proxy.async"));
}

TEST_CASE("a bulk store is held to its alignment and bounds", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const auto fault = [](const std::string& operands) {
    return SmallKernel{"cp.async.bulk.global.shared::cta.bulk_group " + operands + ";"}.fault();
  };
  CHECK_THAT(fault("[words+8], [tile], 16"), contains("multiples of 16"));
  CHECK_THAT(fault("[words], [tile+8], 16"), contains("multiples of 16"));
  CHECK_THAT(fault("[words], [tile], 24"), contains("multiples of 16"));
  CHECK_THAT(fault("[words+240], [tile], 32"), contains("32 bytes of global memory"));
  CHECK_THAT(fault("[words], [tile+240], 32"), contains("32 bytes of shared memory"));
}

TEST_CASE("every block's floats are added to global memory", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const auto bits = [](float value) { return std::bit_cast<std::uint32_t>(value); };
  const std::string terms = fmt::format(
      "mov.b32 a, {}; mov.b32 b, {}; mov.b32 c, {}; mov.b32 d, 0;", bits(1), bits(-2), bits(.25F));
  const auto sums = [&](const std::string& addition) {
    return SmallKernel{.body = terms + addition, .blocks = 6}.run(Words(4, bits(10)));
  };
  const Words expected{bits(16), bits(-2), bits(11.5F), bits(10)};
  CHECK(sums("red.global.add.v4.f32 [words], {a, b, c, d};") == expected);
  CHECK(sums(R"(.reg .b64 policy;
      createpolicy.fractional.L2::evict_last.b64 policy;
      st.shared.v4.b32 [tile], {a, b, c, d};
      fence.proxy.async.shared::cta;
      cp.reduce.async.bulk.global.shared::cta.bulk_group.L2::cache_hint.add.f32
          [words], [tile], 16, policy;)" +
             kCommit + kWaitForRead) == expected);
  CHECK_THAT(SmallKernel{terms + "red.global.add.v4.f32 [words+8], {a, b, c, d};"}.fault(),
             contains("misaligned"));
}

TEST_CASE("a bulk load lands when its barrier is waited for", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const SmallKernel kernel{R"(
      mbarrier.init.shared.b64 [tile+128], 1;
      mbarrier.arrive.expect_tx.shared.b64 _, [tile+128], 16;
      cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
          [tile], [words], 16, [tile+128];
      ld.shared.u32 a, [tile+12];
      mbarrier.try_wait.parity.shared.b64 p, [tile+128], 0;
      ld.shared.u32 b, [tile+12];
      st.global.v2.u32 [words], {a, b};)"};
  CHECK(kernel.run({1, 2, 3, 4}) == Words{~0U, 4, 3, 4});
}

}  // namespace
}  // namespace attnjit::testing::bulk_copy
