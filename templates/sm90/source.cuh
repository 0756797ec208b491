// The rows of a sequence in global memory, as TMA addresses them. Rows past its end arrive as
// zeros, so that no other sequence's bits, and no unused slot's, reach a product.
//
// In a regular batch the tensor map's own bounds see to that. A varlen batch has a map whose row
// axis is one box long, and whose last two axes add any offset modulo 2^64. That slides the bound
// of the rows to the end of the sequence. The map itself must start in the tensor, because TMA
// reads its first address in place of whatever lies out of bounds.
#pragma once

#include "indexing/sequence.cuh"
#include "ptx/tma.cuh"

namespace attnjit::kernel::sm90 {

struct Corner {
  int row;
  int inner;
  int outer;
};

template <bool kRagged>
struct BoxSource : Source {
  DEVICE Corner corner_in(const MappedTensor& tensor, int box_rows) const {
    if (!kRagged) return {row, head, batch};
    const int skipped = box_rows - min(max(span.count - row, 0), box_rows);
    const u64 offset = batch * tensor.view.batch_stride + head * tensor.view.head_stride +
                       (span.start + row - skipped) * tensor.view.row_stride;
    return {skipped, int(offset / kFineOffsetBytes % kOffsetSteps),
            int(offset / kCoarseOffsetBytes)};
  }
};

}  // namespace attnjit::kernel::sm90
