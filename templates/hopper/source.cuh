// The rows of a sequence in global memory, as TMA addresses them. Rows past its end arrive as
// zeros, so that no other sequence's bits, and no unused slot's, reach a product.
//
// In a regular batch the tensor map's own bounds see to that. A ragged batch has a map whose row
// axis is one box long, which begins one box before the tensor, and which has a second axis with
// the same stride. That axis slides the box's bound to the end of the sequence.
#pragma once

#include "ptx/tma.cuh"
#include "sequence.cuh"

namespace attnjit::kernel::hopper {

template <bool kRagged>
struct Source {
  Span span;
  int row;
  int head;
  int batch;

  template <int kRows>
  DEVICE void load(u32 destination, u32 barrier, const TensorMap& map, int column) const {
    if constexpr (kRagged) {
      const int used = min(max(span.count - row, 0), kRows);
      ptx::tma_load(destination, barrier, map, column, kRows - used, span.start + row + used, head,
                    batch);
    } else {
      ptx::tma_load(destination, barrier, map, column, row, head, batch);
    }
  }
};

}  // namespace attnjit::kernel::hopper
