// Writes a warp's 16 rows of a result.
#pragma once

#include "fragment.cuh"
#include "ptx/memory.cuh"
#include "sequence.cuh"
#include "swizzle.cuh"
#include "view.cuh"

namespace attnjit::kernel {

// Where a warp's rows go. It writes those that the span owns.
struct Destination {
  char* first;
  long long row_stride;
  Span span;
  int row;

  DEVICE Destination(const RowView& view, int batch, int head, const Span& rows, int warp_row)
      : first(address(view, batch, head, rows.start + warp_row)),
        row_stride(view.row_stride),
        span(rows),
        row(warp_row) {}
};

// A warp's own patch of shared memory, for 16 rows of 64 columns. Passing through it turns the
// four-byte pieces that lanes hold into whole 128-byte lines.
class OutputPatch {
 public:
  static constexpr int kColumns = 64;
  static constexpr int kBytes = kWarpRows * kSwizzleBytes;

  DEVICE explicit OutputPatch(u32 address) : address_(address) {}

  DEVICE void write(const Operand<kColumns>& pairs, const Destination& to, int column) const {
    // Worked out ahead of the main loop, these addresses would take registers that it needs.
    const u32 own = ptx::lane_read_afresh();
    __syncwarp();  // every lane has read the columns before these
    UNROLL for (int step = 0; step < pairs.kSteps; ++step) {
      ptx::store_matrices(address_ + swizzled(own % 16, 2 * step + own / 16), pairs.steps[step]);
    }
    __syncwarp();
    u32 chunks[4][4];
    UNROLL for (int i = 0; i < 4; ++i)
        ptx::load_shared(chunks[i], address_ + swizzled(4 * i + own / 8, own % 8));
    char* line = to.first + column * kElementBytes + own / 8 * to.row_stride + own % 8 * 16;
    UNROLL for (int i = 0; i < 4; ++i, line += 4 * to.row_stride) {
      ptx::store_global_if(owns(to.span, to.row + 4 * i + own / 8), line, chunks[i]);
    }
  }

 private:
  u32 address_;
};

// For kernels with no shared memory to spare for patches.
DEVICE void write_pairs(Operand<OutputPatch::kColumns>& pairs, const Destination& to, int column) {
  UNROLL for (int r = 0; r < kThreadRows; ++r) {
    if (!owns(to.span, to.row + row_in_warp(r))) continue;
    char* const row = to.first + row_in_warp(r) * to.row_stride;
    UNROLL for (int j = 0; j < OutputPatch::kColumns / 4; j += 2) {
      *reinterpret_cast<u32*>(row + (column + column_in_warp(j)) * kElementBytes) =
          pairs.pair(r, j);
    }
  }
}

// An empty row becomes zeros, whatever it holds.
struct RowFactors {
  float factor[kThreadRows];
  bool empty[kThreadRows];
};

template <class Config, int kColumns>
DEVICE void store_rows(const Accumulator<kColumns>& values, const RowFactors& rows,
                       const Destination& to, OutputPatch patch) {
  UNROLL for (int column = 0; column < kColumns; column += patch.kColumns) {
    Operand<patch.kColumns> pairs;
    UNROLL for (int i = 0; i < patch.kColumns / 4; ++i) {
      const float* const pair = values.values + column / 2 + 2 * i;
      const u32 packed =
          ptx::pack<Config::kType>(pair[0] * rows.factor[i % 2], pair[1] * rows.factor[i % 2]);
      pairs.steps[i / 4][i % 4] = rows.empty[i % 2] ? 0 : packed;
    }
    if constexpr (Config::kOutputPatches) {
      patch.write(pairs, to, column);
    } else {
      write_pairs(pairs, to, column);
    }
  }
}

}  // namespace attnjit::kernel
