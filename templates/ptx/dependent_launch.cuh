// From sm_90 on, a kernel can start while the one before it runs, and wait for that one inside.
#pragma once

#include "core/base.cuh"

namespace attnjit::kernel::ptx {

DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// In this order, so that the next kernel can rely on all before this one, even without a wait.
DEVICE void follow_previous_kernel() {
  wait_for_previous_kernel();
  let_next_kernel_start();
}

// For a flag that an earlier kernel of the call writes. Without one, this does not wait.
DEVICE bool is_clear(const int* flag) {
  if (!flag) return false;
  wait_for_previous_kernel();
  return *flag == 0;
}

}  // namespace attnjit::kernel::ptx
