// The cluster's barrier, and arrivals at another block's mbarrier.

#include "tests/emulator/block_pair.hpp"

namespace attnjit::testing::block_pair {
namespace {

const std::string kArrive = "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [remote+248];";
const std::string kRelaxedSync =
    "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.acquire.aligned;";

TEST_CASE("the cluster's barrier waits for every thread that has not exited", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const std::string count =
      "red.global.add.u32 [words+8], 1;" + kSync +
      "ld.global.u32 a, [words+8]; @first_thread red.global.add.u32 [words], a;" + kSync;
  CHECK(pair_of("setp.ge.u32 p, thread, 40; @p ret;" + count + count, 96).run({0, 0, 0}) ==
        Words{2 * (80 + 160), 0, 160});
}

TEST_CASE("misuse of the cluster's barrier is caught", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  CHECK_THAT(pair_of("barrier.cluster.arrive;" + kSync).fault(), contains("arrives twice"));
  CHECK_THAT(pair_of("barrier.cluster.wait;").fault(), contains("without having arrived"));
  CHECK_THAT(
      pair_of(kInit + "@first_block " + kWait + kSync).fault(),
      contains("deadlock in block 0") && contains("block 1:\n  warp 0: barrier.cluster.wait"));
}

TEST_CASE("a remote arrival ends the other block's wait", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const std::string start =
      GENERATE(as<std::string>(), kSync, "fence.mbarrier_init.release.cluster;" + kRelaxedSync,
               "fence.acq_rel.cluster;" + kRelaxedSync);
  const SmallKernel kernel = pair_of(kInit + start + "st.shared::cluster.u32 [remote], block;" +
                                     kArrive + kWait + "ld.shared.u32 a, [tile];" + kReport);
  CHECK(kernel.run({9, 9}) == Words{1, 0});
}

TEST_CASE("a remote arrival needs an mbarrier that is known to be initialised", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const std::string use = "@!first_block " + kArrive + "@first_block " + kWait;
  CHECK_THAT(pair_of(kSync + kArrive).fault(), contains("no mbarrier was initialised"));
  CHECK_THAT(pair_of(kSync + kInit + use).fault(), contains("may not be initialised yet"));
  CHECK_THAT(pair_of(kInit + kRelaxedSync + use).fault(), contains("may not be initialised yet"));
}

TEST_CASE("a remote arrival needs a block that has not ended", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  CHECK_THAT(pair_of(kInit + kSync + kArrive).fault(), contains("rank 0, which has ended"));
}

TEST_CASE("a block cannot wait at another's mbarrier", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  CHECK_THAT(pair_of("mbarrier.try_wait.parity.shared::cluster.b64 p, [remote], 0;").fault(),
             contains("unknown instruction"));
}

}  // namespace
}  // namespace attnjit::testing::block_pair
