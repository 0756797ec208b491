// Loads, stores and bulk copies that reach another block's shared memory.

#include <array>
#include <cstring>
#include <numeric>

#include "tests/emulator/block_pair.hpp"

namespace attnjit::testing::block_pair {
namespace {

const std::string kWriteOwn = "st.shared.u32 [tile], block;";
const std::string kReadOwn = "ld.shared.u32 a, [tile];";
const std::string kReadRemote = "ld.shared::cluster.u32 a, [remote];";

TEST_CASE("a block reads another's shared memory", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const auto read = [](const std::string& load) {
    return pair_of(kWriteOwn + kSync + load + kReport + kSync).run({9, 9});
  };
  CHECK(read(kReadRemote) == Words{1, 0});
  CHECK(read("ld.shared::cluster.u32 a, [tile];") == Words{0, 1});
  CHECK(read("mapa.shared::cluster.u32 b, remote, block; ld.shared.u32 a, [b];") == Words{0, 1});
  CHECK(read(".reg .b64 generic; cvt.u64.u32 generic, tile; cvta.shared.u64 generic, generic;"
             "mapa.u64 generic, generic, other; ld.u32 a, [generic];") == Words{1, 0});
}

TEST_CASE("another block's shared memory exists only while that block runs", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  CHECK_THAT(pair_of(kReadRemote + kSync).fault(), contains("may not have started"));
  CHECK_THAT(pair_of(kSync + kReadRemote).fault(), contains("rank 0, which has ended"));

  // In the second cluster, the other rank runs ahead.
  SmallKernel first_reads = pair_of(kSync + "setp.eq.u32 p, other, 1; @p " + kReadRemote);
  first_reads.blocks = 4;
  CHECK_THAT(first_reads.fault(), contains("block 2") && contains("rank 1, which has ended"));
}

TEST_CASE("an address in the cluster is held to its bounds", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  CHECK_THAT(pair_of("mapa.shared::cluster.u32 a, tile, 2;").fault(), contains("no rank 2"));
  CHECK_THAT(pair_of(kSync + "st.shared::cluster.u32 [remote+256], 0;").fault(),
             contains("out-of-bounds"));
  CHECK_THAT(pair_of(kSync + "ld.shared.u32 a, [remote];").fault(), contains("out-of-bounds"));
}

TEST_CASE("a remote store needs a proxy fence before an asynchronous read", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const auto kernel = [](const std::string& by_writer, const std::string& by_reader) {
    return pair_of(kSync + "@first_block st.shared::cluster.v4.u32 [remote], {1, 2, 3, 4};" +
                   by_writer + kSync + "@first_block ret;" + by_reader +
                   "cp.async.bulk.global.shared::cta.bulk_group [words], [tile], 16;"
                   "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
  };
  CHECK(kernel("@first_block fence.proxy.async;", "").run(Words(4)) == Words{1, 2, 3, 4});
  CHECK(kernel("", "fence.proxy.async.shared::cta;").run(Words(4)) == Words{1, 2, 3, 4});
  CHECK_THAT(kernel("@first_block fence.proxy.async.shared::cta;", "").fault(),
             contains("rank 0 wrote") && contains("no fence.proxy.async"));
}

// Each block sends the start of its tile to `destination`, and reports to `barrier`.
std::string send(const std::string& destination = "remote+16",
                 const std::string& barrier = "remote+248") {
  return kWriteOwn + kInit + "fence.proxy.async;" + kSync +
         "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [remote+248], 16;"
         "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [" +
         destination + "], [tile], 16, [" + barrier + "];";
}

TEST_CASE("a copy between blocks lands when the receiver waits", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const std::string read = "ld.shared.u32 a, [tile+16];" + kReport;
  CHECK(pair_of(send() + kWait + read + kSync).run({9, 9}) == Words{1, 0});
  CHECK(pair_of(send() + kSync + read + kWait + kSync).run({9, 9}) == Words{~0U, ~0U});
}

TEST_CASE("misuse of a copy between blocks is caught", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  CHECK_THAT(pair_of(send() + kSync + kWait).fault(), contains("ended while a bulk copy"));
  CHECK_THAT(pair_of(send() + "st.shared.u32 [tile], 7;" + kWait + kSync).fault(),
             contains("overwritten"));
  CHECK_THAT(pair_of(send() + kSync).fault(), contains("a copy that nobody waited for"));
  CHECK_THAT(pair_of(send("remote+16", "tile+248")).fault(),
             contains("not in the block that it writes to"));
  CHECK_THAT(pair_of(send("tile+16", "tile+248")).fault(), contains("must go to another block"));
}

std::string expect(int bytes) {
  return fmt::format("mbarrier.arrive.expect_tx.shared::cta.b64 _, [tile+248], {};", bytes);
}

TEST_CASE("a multicast reaches the blocks in its mask", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const auto load = [](int mask) {
    return fmt::format(
        "@first_block cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [tile], [words+16], 16, [tile+248], {};",
        mask);
  };
  const std::string start = kWriteOwn + kInit + kSync + expect(16);
  const Words words{9, 9, 0, 0, 7, 0, 0, 0};
  const auto reports = [&](const std::string& body) {
    const Words results = pair_of(start + body + kReadOwn + kReport).run(words);
    return Words{results[0], results[1]};
  };
  CHECK(reports(load(3) + kWait) == Words{7, 7});
  CHECK(reports(load(2) + "@!first_block " + kWait) == Words{0, 7});
  CHECK_THAT(pair_of(start + load(5)).fault(), contains("no rank 2"));
  CHECK_THAT(pair_of(kInit + load(3)).fault(), contains("may not have started"));
}

TEST_CASE("two blocks each load half of a tensor's tile for both", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const runtime::ContextScope context;
  Words values(8);
  std::iota(values.begin(), values.end(), 1);
  const DeviceBuffer tensor(values.data(), values.size() * sizeof values[0]);
  CUtensorMap map;
  const std::array<cuuint64_t, 2> sizes{4, 2};
  const cuuint64_t stride = 16;
  const std::array<cuuint32_t, 2> box{4, 1};
  const std::array<cuuint32_t, 2> steps{1, 1};
  REQUIRE(runtime::driver().tensor_map_encode_tiled(
              &map, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2, tensor.data(), sizes.data(), &stride,
              box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
              CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS);
  Words words(64);
  std::memcpy(&words[32], &map, sizeof map);
  words =
      pair_of(kInit + kSync + expect(32) + R"(
      .reg .b64 map, policy;
      add.u64 map, words, 128;
      createpolicy.fractional.L2::evict_first.b64 policy;
      mad.lo.u32 b, block, 128, tile;
      cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint
          [b], [map, {0, block}], [tile+248], 3, policy;)" +
              kWait +
              "ld.shared.u32 a, [tile+4]; ld.shared.u32 b, [tile+140]; mad.lo.u32 a, a, 10, b;" +
              kReport)
          .run(words);
  CHECK(words[0] == 28);
  CHECK(words[1] == 28);
}

}  // namespace
}  // namespace attnjit::testing::block_pair
