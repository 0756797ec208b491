// A matrix in shared memory, as TMA writes it and wgmma reads it.
// It is stored as swizzled panels, usually of 64 columns and one TMA box each. TMA fills the rest
// of the last with zeros, and products skip its empty steps.
#pragma once

#include "core/fragment.cuh"
#include "core/swizzle.cuh"
#include "ptx/barrier.cuh"
#include "ptx/math.cuh"
#include "ptx/memory.cuh"
#include "ptx/warpgroup.cuh"
#include "sm90/layout.h"
#include "sm90/source.cuh"

namespace attnjit::kernel::sm90 {

template <int kRows, int kColumns, int kRowBytes = kSwizzleBytes>
struct SharedTile {
  static constexpr int kPanelColumns = kRowBytes / kElementBytes;
  static constexpr int kPanelSteps = kPanelColumns / kStepDepth;
  static constexpr int kPanels = panels_of(kColumns, kRowBytes);
  static constexpr int kPanelBytes = kRows * kRowBytes;
  static constexpr int kBytes = tile_bytes(kRows, kColumns, kRowBytes);
  static_assert(kPanelBytes % kTileAlignment == 0);

  u32 address;

  template <class From>
  DEVICE void load(u32 barrier, const MappedTensor& tensor, const From& from,
                   int column = 0) const {
    load_box(barrier, tensor, from, 0, kRows, column);
  }

  // The swizzle goes by the address, so a box may start at any row.
  template <class From>
  DEVICE void load_box(u32 barrier, const MappedTensor& tensor, const From& from, int first_row,
                       int rows, int column = 0) const {
    const auto [row, inner, outer] = from.corner_in(tensor, rows);
    UNROLL for (int p = 0; p < kPanels; ++p) {
      ptx::tma_load(address + p * kPanelBytes + first_row * kRowBytes, barrier, tensor.map,
                    column + p * kPanelColumns, row, inner, outer);
    }
  }

  DEVICE void load_once(u32 barrier, const MappedTensor& tensor,
                        const BoxSource<false>& from) const {
    UNROLL for (int p = 0; p < kPanels; ++p) {
      ptx::tma_load_once(address + p * kPanelBytes, barrier, tensor.map, p * kPanelColumns,
                         from.row, from.head, from.batch);
    }
  }

  template <class From>
  DEVICE static void prefetch(const MappedTensor& tensor, const From& from) {
    const auto [row, inner, outer] = from.corner_in(tensor, kRows);
    UNROLL for (int p = 0; p < kPanels; ++p) {
      ptx::tma_prefetch_to_l2(tensor.map, p * kPanelColumns, row, inner, outer);
    }
  }

  // For a multiple of eight, in a tile of one panel.
  DEVICE SharedTile from_row(int row) const {
    static_assert(kPanels == 1);
    return {address + row * kRowBytes};
  }

  DEVICE SharedTile<kRows, kPanelColumns, kRowBytes> panel(int index) const {
    return {address + index * kPanelBytes};
  }

  template <int kFirst, int kCount>
  DEVICE SharedTile<kRows, kCount, kRowBytes> columns() const {
    static_assert(kFirst % kPanelColumns == 0);
    return {address + kFirst / kPanelColumns * kPanelBytes};
  }

  DEVICE u32 chunk(u32 row, u32 index) const {
    constexpr u32 kChunks = kRowBytes / kChunkBytes;
    return address + index / kChunks * kPanelBytes + swizzled<kRowBytes>(row, index % kChunks);
  }

  // Descriptors of the 16 columns, or the 16 rows, that one step of a product sums over.
  DEVICE u64 column_step(int step) const {
    return descriptor(step / kPanelSteps * kPanelBytes +
                      step % kPanelSteps * kStepDepth * kElementBytes);
  }
  DEVICE u64 row_step(int step) const { return descriptor(step * kStepDepth * kRowBytes); }

  // The same for a tile of one panel, with 16 rows at a higher address as its second.
  DEVICE u64 row_step_beside(int step, u32 further_rows) const {
    static_assert(kPanels == 1);
    // As the start moves on, the distance to those rows shrinks.
    constexpr u32 kBoth = 1 - (1u << 16);
    const u32 first = address / 16 * kBoth + (further_rows / 16 << 16);
    return u64(kHighWord) << 32 | (first + step * kStepDepth * kRowBytes / 16 * kBoth);
  }

  // A warp copies 16 rows, and one step of their columns, to registers.
  DEVICE void read(u32 (&pairs)[4], int first_row, int step) const {
    ptx::load_matrices(pairs, chunk(first_row + lane() % 16, 2 * step + lane() / 16));
  }

  DEVICE void read_transposed(u32 (&pairs)[4], int first_row, int step) const {
    ptx::load_transposed_matrices(
        pairs, chunk(first_row + lane() / 16 * 8 + lane() % 8, 2 * step + lane() / 8 % 2));
  }

  // A warp writes 16 whole rows. Within a panel, the steps differ in the swizzled bits alone.
  template <Element kType>
  DEVICE void write(const Operand<kType, kColumns>& strip, int first_row, u32 own_lane) const {
    const u32 first = chunk(own_lane % 16, own_lane / 16) + first_row * kRowBytes;
    UNROLL for (int step = 0; step < strip.kSteps; ++step) {
      ptx::store_matrices(
          (first ^ step % kPanelSteps * 2 * kChunkBytes) + step / kPanelSteps * kPanelBytes,
          strip.steps[step]);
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
  static constexpr u32 kMode = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  static constexpr u32 kHighWord = 8 * kRowBytes / 16 | kMode << 30;

  DEVICE u64 descriptor(int offset) const {
    return u64(kHighWord) << 32 | (address / 16 + (offset / 16 + (kPanelBytes / 16 << 16)));
  }
};

}  // namespace attnjit::kernel::sm90
