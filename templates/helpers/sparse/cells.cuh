// A row of cells of any length passes through shared memory a chunk at a time. The whole block sets
// bits in them, and its first warp then reads them in order.
#pragma once

#include "abi/sparse_arguments.h"
#include "core/fragment.cuh"

namespace attnjit::kernel {

struct Cells {
  static constexpr int kMost = 4096;

  u32* words;
  int first;
  int count;

  DEVICE u32 at(int i) const { return u32(i) < u32(count) ? words[i] : 0; }

  // For any cell of the row.
  DEVICE void set(int cell, u32 bits) const {
    if (u32(cell) - u32(first) < u32(count)) atomicOr(&words[cell - first], bits);
  }
};

template <class Fill, class Read>
DEVICE void for_each_chunk(int begin, int end, Fill fill, Read read) {
  __shared__ u32 words[Cells::kMost];
  NO_UNROLL for (int first = begin; first < end; first += Cells::kMost) {
    const Cells cells{words, first, min(end - first, Cells::kMost)};
    NO_UNROLL for (int i = threadIdx.x; i < cells.count; i += blockDim.x) words[i] = 0;
    __syncthreads();  // the cells are clear
    fill(cells);
    __syncthreads();  // they are complete
    if (threadIdx.x < kWarpSize) read(cells);
    __syncthreads();  // they are read, and what the first warp wrote can be read too
  }
}

// Returns `total` plus the lower lanes that count, and adds all that count to it.
DEVICE u32 rank_in_warp(bool counts, u32& total) {
  const u32 lanes = __ballot_sync(kAllLanes, counts);
  const u32 rank = total + __popc(lanes & ptx::low_bits(lane()));
  total += __popc(lanes);
  return rank;
}

}  // namespace attnjit::kernel
