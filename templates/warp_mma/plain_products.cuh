// The two kinds of product in attention, by multiply-adds, for what a GPU's tensor cores cannot
// take. The sums are laid out as theirs are.
#pragma once

#include "warp_mma/tile.cuh"

namespace attnjit::kernel::warp_mma {

// sums += rows * block^T
template <class Config, int kStrips, int kBlockRows, class Rows, class Block>
DEVICE void multiply(Accumulator<kBlockRows> (&sums)[kStrips], const Rows& rows,
                     const Block& block) {
  NO_UNROLL for (int chunk = 0; chunk < Block::kChunks; ++chunk) {
    u32 left[kStrips * kThreadRows][4];
    UNROLL for (int i = 0; i < kStrips * kThreadRows; ++i) {
      ptx::load_shared(left[i], rows.chunk(row_in_warp(i), chunk));
    }
    UNROLL for (int j = 0; j < sums[0].kOwnColumns; ++j) {
      u32 right[4];
      ptx::load_shared(right, block.chunk(column_in_warp(j), chunk));
      UNROLL for (int i = 0; i < kStrips * kThreadRows; ++i) {
        float& sum = sums[i / 2].at(i % 2, j);
        sum = add_chunk_product<Config::kType>(sum, left[i], right);
      }
    }
  }
}

template <Element kType>
DEVICE Pair<kType> load_pair(u32 address) {
  Pair<kType> pair;
  if constexpr (kType == Element::f32) {
    ptx::load_shared(pair.low, pair.high, address);
  } else {
    pair = ptx::load_shared(address);
  }
  return pair;
}

// sums += factors * block. One lane of a quad after the other broadcasts its factors.
template <class Config, int kStrips, int kColumns, int kBlockRows, class Block>
DEVICE void accumulate(Accumulator<kColumns> (&sums)[kStrips],
                       const Operand<Config::kType, kBlockRows> (&factors)[kStrips],
                       const Block& block) {
  constexpr Element kType = Config::kType;
  NO_UNROLL for (int holder = 0; holder < 4; ++holder) {
    UNROLL for (int held = 0; held < kBlockRows / 4; ++held) {
      float left[kStrips * kThreadRows];
      UNROLL for (int i = 0; i < kStrips * kThreadRows; ++i) {
        const Pair<kType> pair = factors[i / 2].steps[held / 4][held % 4 / 2 * 2 + i % 2];
        left[i] =
            __shfl_sync(kAllLanes, ptx::unpack<kType>(pair, held % 2), lane() / 4 * 4 + holder);
      }
      const int row = held / 2 * 8 + held % 2 + 2 * holder;
      UNROLL for (int j = 0; j < sums[0].kOwnColumns; j += 2) {
        const u32 offset = column_in_warp(j) * Block::kElementBytes;
        const Pair<kType> right =
            load_pair<kType>(block.chunk(row, offset / kChunkBytes) + offset % kChunkBytes);
        UNROLL for (int i = 0; i < 2 * kStrips * kThreadRows; ++i) {
          float& sum = sums[i / 4].at(i / 2 % 2, j + i % 2);
          sum = fmaf(left[i / 2], ptx::unpack<kType>(right, i % 2), sum);
        }
      }
    }
  }
}

}  // namespace attnjit::kernel::warp_mma
