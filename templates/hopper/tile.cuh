// A matrix in shared memory, as TMA writes it and wgmma reads it.
// It is stored as swizzled panels of 64 columns, one TMA box each.
#pragma once

#include "fragment.cuh"
#include "ptx/barrier.cuh"
#include "ptx/math.cuh"
#include "ptx/memory.cuh"
#include "ptx/tma.cuh"
#include "ptx/warpgroup.cuh"
#include "swizzle.cuh"

namespace attnjit::kernel::hopper {

constexpr int kGroupWarps = 4;
constexpr int kGroupThreads = kGroupWarps * kWarpSize;
constexpr int kGroupRows = kGroupWarps * kWarpRows;

template <int kRows, int kColumns>
struct SharedTile {
  static constexpr int kPanelColumns = kSwizzleBytes / kElementBytes;
  static constexpr int kPanelSteps = kPanelColumns / kStepDepth;
  static constexpr int kPanels = kColumns / kPanelColumns;
  static constexpr int kPanelBytes = kRows * kSwizzleBytes;
  static constexpr int kBytes = kPanels * kPanelBytes;
  static_assert(kColumns % kPanelColumns == 0);
  static_assert(kPanelBytes % 1024 == 0, "the swizzle pattern starts at multiples of 1024");

  u32 address;

  DEVICE void load(u32 barrier, const TensorMap& map, int row, int head, int batch) const {
    ptx::mbarrier_arrive_expecting(barrier, kBytes);
    UNROLL for (int p = 0; p < kPanels; ++p) {
      ptx::tma_load(address + p * kPanelBytes, barrier, map, p * kPanelColumns, row, head, batch);
    }
  }

  DEVICE static void prefetch(const TensorMap& map, int row, int head, int batch) {
    UNROLL for (int p = 0; p < kPanels; ++p) {
      ptx::tma_prefetch_to_l2(map, p * kPanelColumns, row, head, batch);
    }
  }

  // Descriptors of the 16 columns, or the 16 rows, that one step of a product sums over.
  DEVICE u64 column_step(int step) const {
    return descriptor(step / kPanelSteps * kPanelBytes +
                      step % kPanelSteps * kStepDepth * kElementBytes);
  }
  DEVICE u64 row_step(int step) const { return descriptor(step * kStepDepth * kSwizzleBytes); }

  // Copies this warp's 16 rows, from `first_row` on, to registers.
  DEVICE void read(Operand<kColumns>& operand, int first_row) const {
    const int row = first_row + lane() % 16;
    UNROLL for (int step = 0; step < operand.kSteps; ++step) {
      const u32 panel = address + step / kPanelSteps * kPanelBytes;
      ptx::load_matrices(operand.steps[step],
                         panel + swizzled(row, step % kPanelSteps * 2 + lane() / 16));
    }
  }

  // A warpgroup multiplies the tile in place, and meets at a named barrier before wgmma reads it.
  template <Element kType>
  DEVICE void multiply(float factor, int barrier_id) const {
    const u32 factors = ptx::pack<kType>(factor, factor);
    NO_UNROLL for (int at = threadIdx.x % kGroupThreads * 4; at < kBytes; at += kGroupThreads * 4) {
      ptx::store_shared(address + at,
                        ptx::multiply_pairs<kType>(ptx::load_shared(address + at), factors));
    }
    ptx::fence_async_proxy();
    ptx::named_barrier_sync(barrier_id, kGroupThreads);
  }

 private:
  // Low word: start and distance between panels. High word: distance between groups of eight
  // rows, and the swizzle mode. All distances count 16 bytes.
  DEVICE u64 descriptor(int offset) const {
    constexpr u32 kHigh = 8 * kSwizzleBytes / 16 | 1u << 30;
    return u64(kHigh) << 32 | (address / 16 + (offset / 16 + (kPanelBytes / 16 << 16)));
  }
};

}  // namespace attnjit::kernel::hopper
