// How a warp holds a strip, 16 rows of a matrix in registers, for mma and wgmma alike.
//
// Lanes 4g to 4g + 3, a quad, share rows g and g + 8. Of every eight columns, lane 4g + t holds
// columns 2t and 2t + 1 of both rows.
#pragma once

#include "core/base.cuh"
#include "ptx/math.cuh"

namespace attnjit::kernel {

constexpr int kThreadRows = 2;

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
  static constexpr int kOwnColumns = round_up(kColumns, 8) / 4;
  static constexpr int kValues = kThreadRows * kOwnColumns;
  float values[kValues];

  // Row r at the j-th of this thread's columns.
  DEVICE float& at(int r, int j) { return values[j / 2 * 4 + 2 * r + j % 2]; }

  DEVICE void scale_rows(const float (&factors)[kThreadRows]) {
    UNROLL for (int i = 0; i < kValues; ++i) values[i] *= factors[i / 2 % 2];
  }

  DEVICE void add(const Accumulator& other) {
    UNROLL for (int i = 0; i < kValues; ++i) values[i] += other.values[i];
  }

  // Only this thread's columns.
  DEVICE void add_rows_to(float (&sums)[kThreadRows]) const {
    UNROLL for (int i = 0; i < kValues; ++i) sums[i / 2 % 2] += values[i];
  }
};

// The left operand of a product: pairs in the accumulator's order, so one becomes the other with
// no shuffle.
template <Element kType, int kColumns>
struct Operand {
  static constexpr int kSteps = round_up(kColumns, kStepDepth) / kStepDepth;
  Pair<kType> steps[kSteps][4];

  // Row r at this thread's columns j and j + 1, for an even j.
  DEVICE Pair<kType>& pair(int r, int j) { return steps[j / 4][j % 4 + r]; }

  DEVICE void convert(const Accumulator<kColumns>& from) {
    UNROLL for (int i = 0; i < 4 * kSteps; ++i) {
      steps[i / 4][i % 4] = ptx::pack<kType>(from.values[2 * i], from.values[2 * i + 1]);
    }
  }

  // Only this thread's columns.
  DEVICE void add_rows_to(float (&sums)[kThreadRows]) const {
    UNROLL for (int i = 0; i < 4 * kSteps; ++i) {
      const Pair<kType> own = steps[i / 4][i % 4];
      sums[i % 2] += ptx::unpack<kType>(own, false) + ptx::unpack<kType>(own, true);
    }
  }
};

DEVICE float quad_max(float x) {
  x = fmaxf(x, __shfl_xor_sync(kAllLanes, x, 1));
  return fmaxf(x, __shfl_xor_sync(kAllLanes, x, 2));
}

DEVICE float quad_sum(float x) {
  x += __shfl_xor_sync(kAllLanes, x, 1);
  return x + __shfl_xor_sync(kAllLanes, x, 2);
}

template <class Operation>
DEVICE float warp_reduce(float x, Operation operation) {
  UNROLL for (int distance = 1; distance < kWarpSize; distance *= 2) {
    x = operation(x, __shfl_xor_sync(kAllLanes, x, distance));
  }
  return x;
}

DEVICE float warp_sum(float x) {
  return warp_reduce(x, [](float a, float b) { return a + b; });
}

DEVICE float warp_max(float x) {
  return warp_reduce(x, [](float a, float b) { return fmaxf(a, b); });
}

}  // namespace attnjit::kernel
