// How a warp holds 16 rows of a matrix in registers, for mma and wgmma alike.
//
// Lanes 4g to 4g + 3, a quad, share rows g and g + 8. Of every eight columns, lane 4g + t holds
// columns 2t and 2t + 1 of both rows.
#pragma once

#include "base.cuh"

namespace attnjit::kernel {

constexpr int kWarpRows = 16;
constexpr int kThreadRows = 2;
constexpr int kStepDepth = 16;  // the columns of A that one tensor-core step consumes

DEVICE int lane() { return threadIdx.x % kWarpSize; }
DEVICE int lane_in_quad() { return threadIdx.x % 4; }

// The shuffle tells the compiler that all lanes agree.
DEVICE int warp_index() { return __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0); }

// Which of its warp's rows is this thread's row r.
DEVICE int row_in_warp(int r) { return lane() / 4 + 8 * r; }

// Which of its warp's columns is this thread's j-th.
DEVICE int column_in_warp(int j) { return j / 2 * 8 + j % 2 + 2 * lane_in_quad(); }

// How many of this thread's columns lie left of column `end`.
DEVICE int own_columns_before(int end) {
  const int from_first = max(end - 2 * lane_in_quad(), 0);
  return from_first / 8 * 2 + min(from_first % 8, 2);
}

template <int kColumns>
struct Accumulator {
  static constexpr int kOwnColumns = kColumns / 4;
  float values[kColumns / 2];

  // Row r at the j-th of this thread's columns.
  DEVICE float& at(int r, int j) { return values[j / 2 * 4 + 2 * r + j % 2]; }

  DEVICE void scale_rows(const float (&factors)[kThreadRows]) {
    UNROLL for (int i = 0; i < kColumns / 2; ++i) values[i] *= factors[i / 2 % 2];
  }
};

// The left operand of a product: 16-bit pairs in the accumulator's order, so one becomes the other
// with no shuffle.
template <int kColumns>
struct Operand {
  static constexpr int kSteps = kColumns / kStepDepth;
  u32 steps[kSteps][4];

  // Row r at this thread's columns j and j + 1, for an even j.
  DEVICE u32& pair(int r, int j) { return steps[j / 4][j % 4 + r]; }
};

DEVICE float quad_max(float x) {
  x = fmaxf(x, __shfl_xor_sync(kAllLanes, x, 1));
  return fmaxf(x, __shfl_xor_sync(kAllLanes, x, 2));
}

DEVICE float quad_sum(float x) {
  x += __shfl_xor_sync(kAllLanes, x, 1);
  return x + __shfl_xor_sync(kAllLanes, x, 2);
}

}  // namespace attnjit::kernel
