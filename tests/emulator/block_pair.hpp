// Pieces of PTX for tests of a cluster of two blocks.
#pragma once

#include <string>

#include "tests/emulator/small_kernel.hpp"

namespace attnjit::testing::block_pair {

inline const std::string kSync = "barrier.cluster.arrive; barrier.cluster.wait;";

// Each block's mbarrier counts one arrival, and is at the end of its tile.
inline const std::string kInit = "mbarrier.init.shared::cta.b64 [tile+248], 1;";
inline const std::string kWait =
    "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [tile+248], 0;";

// Stores register a in the block's word of the first two.
inline const std::string kReport =
    "@first_block st.global.u32 [words], a; @!first_block st.global.u32 [words+4], a;";

// The body also finds `other`, the other block's rank, and `remote`, the address of its tile.
inline SmallKernel pair_of(const std::string& body, unsigned threads = 1) {
  return {.body =
              ".reg .b32 other, remote; xor.b32 other, %cluster_ctarank, 1;"
              "mapa.shared::cluster.u32 remote, tile, other;" +
              body,
          .blocks = 2,
          .threads = threads,
          .cluster = 2};
}

}  // namespace attnjit::testing::block_pair
