// The two kinds of product in attention. Each function starts one, and commits nothing.
#pragma once

#include "sm90/tile.cuh"

// The generator writes only the overloads that a kernel uses, but the names must always exist.
namespace attnjit::kernel::ptx {
template <bool kTransposeB, bool kTransposeA = false>
__device__ void wgmma();
__device__ void wgmma_bytes();
}  // namespace attnjit::kernel::ptx

namespace attnjit::kernel::sm90 {

// A warpgroup's resident rows of one matrix, read from shared memory or held in registers.
template <Element kType, int kColumns, bool kInRegisters, int kRowBytes = kSwizzleBytes>
class ResidentOperand {
 public:
  using Rows = SharedTile<kGroupRows, kColumns, kRowBytes>;

  DEVICE void load_registers(const Rows& rows, int warp) {
    if constexpr (kInRegisters) {
      UNROLL for (int i = 0; i < held_.kSteps; ++i) {
        rows.read(held_.steps[i], warp % kGroupWarps * kStripRows, i);
      }
    }
  }

  // result = rows * block^T, or with `adds`, that much more
  template <int kBlockRows>
  DEVICE void multiply(Accumulator<kBlockRows>& result, const Rows& rows,
                       const SharedTile<kBlockRows, kColumns, kRowBytes>& block,
                       bool adds = false) {
    for_each_step(rows, [&](const auto& left, int i) {
      ptx::wgmma<false>(result.values, left, block.column_step(i), i > 0 || adds);
    });
  }

  // The same, where each 16-bit element is really two bytes.
  template <int kBlockRows>
  DEVICE void multiply_bytes(u32 (&sums)[kBlockRows / 2], const Rows& rows,
                             const SharedTile<kBlockRows, kColumns, kRowBytes>& block) {
    for_each_step(rows, [&](const auto& left, int i) {
      ptx::wgmma_bytes(sums, left, block.column_step(i), i > 0);
    });
  }

  DEVICE void keep_alive() const {
    UNROLL for (int i = 0; i < held_.kSteps && kInRegisters; ++i) ptx::keep_alive(held_.steps[i]);
  }

 private:
  template <class Multiply>
  DEVICE void for_each_step(const Rows& rows, Multiply multiply) {
    if constexpr (kInRegisters) ptx::pin(held_.steps);
    ptx::wgmma_fence();
    UNROLL for (int i = 0; i < held_.kSteps; ++i) {
      if constexpr (kInRegisters) {
        multiply(held_.steps[i], i);
      } else {
        multiply(rows.column_step(i), i);
      }
    }
  }

  Operand<kType, kColumns> held_ ANY_VALUE;
};

// sum += factors * block. Overwriting an empty sum saves clearing it.
template <Element kType, int kBlockRows, int kColumns, int kRowBytes>
DEVICE void accumulate(Accumulator<kColumns>& sum, bool is_empty,
                       Operand<kType, kBlockRows>& factors,
                       const SharedTile<kBlockRows, kColumns, kRowBytes>& block) {
  ptx::pin(sum.values);
  ptx::pin(factors.steps);
  ptx::wgmma_fence();
  UNROLL for (int i = 0; i < factors.kSteps; ++i) {
    ptx::wgmma<true>(sum.values, factors.steps[i], block.row_step(i), i > 0 || !is_empty);
  }
}

// The same, with the factors in shared memory.
template <int kBlockRows, int kColumns>
DEVICE void accumulate(Accumulator<kColumns>& sum, bool is_empty,
                       const SharedTile<kGroupRows, kBlockRows>& factors,
                       const SharedTile<kBlockRows, kColumns>& block) {
  ptx::pin(sum.values);
  ptx::wgmma_fence();
  UNROLL for (int i = 0; i < kBlockRows / kStepDepth; ++i) {
    ptx::wgmma<true>(sum.values, factors.column_step(i), block.row_step(i), i > 0 || !is_empty);
  }
}

}  // namespace attnjit::kernel::sm90
