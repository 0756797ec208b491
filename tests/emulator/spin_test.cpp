// Threads that wait for each other by polling global memory.

#include "tests/emulator/small_kernel.hpp"

namespace attnjit::testing::spin {
namespace {

// Spins until the first word equals `turn`.
std::string wait_for(const std::string& turn,
                     const std::string& poll = "ld.acquire.gpu.u32 a, [words];") {
  return "SPIN: " + poll + "setp.ne.u32 p, a, " + turn + "; @p nanosleep.u32 20; @p bra SPIN;";
}

// Appends a hexadecimal digit to the second word.
std::string append(const std::string& digit) {
  return "ld.global.cg.u32 c, [words+4]; mad.lo.u32 c, c, 16, " + digit +
         "; st.global.u32 [words+4], c;";
}

const std::string kPassTurn = "red.release.gpu.global.add.u32 [words], 1;";

TEST_CASE("running blocks take turns in any order", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const auto [poll, signal] = GENERATE(table<std::string, std::string>(
      {{"ld.acquire.gpu.global.u32 a, [words];", kPassTurn},
       {"ld.relaxed.gpu.u32 a, [words];", "fence.acq_rel.gpu; red.relaxed.gpu.add.u32 [words], 1;"},
       {"atom.global.add.u32 a, [words], 0;", "add.u32 b, b, 1; st.release.gpu.u32 [words], b;"},
       {"ld.volatile.global.u32 a, [words];",
        "add.u32 b, b, 1; membar.gl; st.relaxed.gpu.global.u32 [words], b;"}}));
  const SmallKernel kernel{
      .body = "sub.u32 b, 3, block;" + wait_for("b", poll) + append("block") + signal, .blocks = 4};
  CHECK(kernel.run({0, 0}) == Words{4, 0x3210});
}

TEST_CASE("a spinning thread lets other warps and its own warp's lanes go on", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  for (const unsigned threads : {2, 33}) {
    const SmallKernel kernel{
        .body = fmt::format(
            "setp.eq.u32 p, thread, {}; @p bra GIVE; @!first_thread ret; {} {} ret; GIVE: {} {}",
            threads - 1, wait_for("1"), append("2"), append("1"), kPassTurn),
        .threads = threads};
    CHECK(kernel.run({0, 0}) == Words{1, 0x12});
  }
}

TEST_CASE("a turn that is passed before the write is done gives a wrong result", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const auto last_writer = [](const std::string& ending) {
    return SmallKernel{.body = wait_for("block") + R"(
        st.shared.b32 [tile], block;
        fence.proxy.async;
        cp.async.bulk.global.shared::cta.bulk_group [words+16], [tile], 16;
        cp.async.bulk.commit_group;
        @!first_block cp.async.bulk.wait_group 0;)" +
                               ending,
                       .blocks = 2}
        .run(Words(8))[4];
  };
  CHECK(last_writer("cp.async.bulk.wait_group 0;" + kPassTurn) == 1);
  CHECK(last_writer("cp.async.bulk.wait_group.read 0;" + kPassTurn) == 0);
}

TEST_CASE("a spin that no running block can end is a deadlock", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const SmallKernel last_block_first{.body = "sub.u32 b, 5, block;" + wait_for("b") + kPassTurn,
                                     .blocks = 6};
  CHECK_THAT(last_block_first.fault(), contains("deadlock: threads spin") &&
                                           contains("2 blocks have yet to start") &&
                                           contains("block 3:"));
  const SmallKernel counts_and_synchronises{
      .body = wait_for("1", "add.u32 d, d, 1; bar.sync 0; ld.relaxed.gpu.u32 a, [words];")};
  CHECK_THAT(counts_and_synchronises.fault(), contains("deadlock: threads spin"));
}

}  // namespace
}  // namespace attnjit::testing::spin
