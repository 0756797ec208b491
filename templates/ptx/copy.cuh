// Copies from global to shared memory. Before sm_80 they pass through registers, and are complete
// when they return.
#pragma once

#include "ptx/memory.cuh"

namespace attnjit::kernel::ptx {

// These read `bytes` and fill the rest with zeros. Before sm_80 that must be all or nothing.
DEVICE void copy_chunk(u32 to, const char* from, int bytes) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(bytes)
               : "memory");
#else
  store_shared(to, (bytes > 0 ? *reinterpret_cast<const Chunk*>(from) : Chunk{}).words);
#endif
}

DEVICE void copy_word(u32 to, const char* from, int bytes) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(bytes)
               : "memory");
#else
  store_shared(to, bytes > 0 ? *reinterpret_cast<const u32*>(from) : 0);
#endif
}

DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for this thread's committed groups but the newest `kPending`.
template <int kPending>
DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

}  // namespace attnjit::kernel::ptx
