// Hopper's copy engine on plain runs of bytes, in multiples of 16, and the words by which blocks of
// a grid hand such runs on to each other.
#pragma once

#include "core/base.cuh"

namespace attnjit::kernel::ptx {

DEVICE void bulk_load(u32 destination, u32 barrier, const void* source, int bytes) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(destination),
      "l"(source), "r"(bytes), "r"(barrier)
      : "memory");
}

DEVICE void bulk_store(void* destination, u32 source, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(destination),
               "r"(source), "r"(bytes)
               : "memory");
}

DEVICE void bulk_add_floats(void* destination, u32 source, int bytes) {
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(
                   destination),
               "r"(source), "r"(bytes)
               : "memory");
}

DEVICE void bulk_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Until this thread's committed stores and additions have read shared memory.
DEVICE void bulk_wait_for_reads() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// Until they have written global memory too.
DEVICE void bulk_wait() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

// Orders the copy engine's use of global memory with this thread's own.
DEVICE void fence_global_proxy() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

DEVICE u32 load_acquire(const u32* word) {
  u32 value;
  asm volatile("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}

DEVICE u32 load_relaxed(const u32* word) {
  u32 value;
  asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}

DEVICE void store_relaxed(u32* word, u32 value) {
  asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

// Makes the relaxed loads before it acquire, and the relaxed stores after it release.
DEVICE void fence_in_grid() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

}  // namespace attnjit::kernel::ptx
