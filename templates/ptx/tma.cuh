// Hopper's tensor copy engine. Elements of a box that lie outside the tensor arrive as zeros.
#pragma once

#include "abi/arguments.h"
#include "core/base.cuh"

namespace attnjit::kernel::ptx {

DEVICE void tma_load(u32 destination, u32 barrier, const TensorMap& map, int column, int row,
                     int head, int batch) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(destination),
      "l"(&map), "r"(column), "r"(row), "r"(head), "r"(batch), "r"(barrier)
      : "memory");
}

// Likewise, and marks the lines as the first for L2 to evict.
DEVICE void tma_load_once(u32 destination, u32 barrier, const TensorMap& map, int column, int row,
                          int head, int batch) {
  asm volatile(
      "{\n"
      ".reg .b64 policy;\n"
      "createpolicy.fractional.L2::evict_first.b64 policy;\n"
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], policy;\n"
      "}" ::"r"(destination),
      "l"(&map), "r"(column), "r"(row), "r"(head), "r"(batch), "r"(barrier)
      : "memory");
}

DEVICE void tma_load(u32 destination, u32 barrier, const TensorMap& map, int column, int row,
                     int slice, int head, int outer) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(destination),
      "l"(&map), "r"(column), "r"(row), "r"(slice), "r"(head), "r"(outer), "r"(barrier)
      : "memory");
}

DEVICE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

DEVICE void tma_prefetch_to_l2(const TensorMap& map, int column, int row, int head, int batch) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(column), "r"(row), "r"(head), "r"(batch));
}

}  // namespace attnjit::kernel::ptx
