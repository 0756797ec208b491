// Clusters: blocks that run at the same time, and can reach each other's shared memory.
#pragma once

#include "core/base.cuh"

namespace attnjit::kernel::ptx {

// All threads of the cluster meet. The mbarriers that they have initialised are then ready for all.
DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

// The same place in the shared memory of the block of this rank.
DEVICE u32 address_in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// The destination and the barrier that counts the bytes lie in another block.
DEVICE void copy_to_block_if(bool condition, u32 destination, u32 barrier, u32 source, int bytes) {
  asm volatile(
      "{\n"
      ".reg .pred wanted;\n"
      "setp.ne.b32 wanted, %0, 0;\n"
      "@wanted cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes"
      " [%1], [%2], %3, [%4];\n"
      "}" ::"r"(int(condition)),
      "r"(destination), "r"(source), "r"(bytes), "r"(barrier)
      : "memory");
}

}  // namespace attnjit::kernel::ptx
