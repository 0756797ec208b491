// The largest magnitudes in a batch entry's queries and keys, which bound its scores. That shows
// whether an addend such as -10000 leaves its key any weight.
#pragma once

#include "abi/sparse_arguments.h"
#include "helpers/rows.cuh"

namespace attnjit::kernel {

// Whether the mask's first or last row seems to have a lowered key that needs the bound. Missing
// one costs only time: the tiles that meet it then add the mask as it is.
template <Element kMaskType>
DEVICE bool needs_bound(const SummariseMaskArguments& args, int batch) {
  constexpr int kSamples = kSummaryThreads / 2;
  const int row = threadIdx.x < kSamples ? 0 : args.rows - 1;
  const u64 column = u64(threadIdx.x % kSamples) * (args.columns - 1) / (kSamples - 1);
  const float addend = load_element(
      kMaskType, address(args.mask, batch, 0, 0, row) + column * args.mask.column_stride);
  __shared__ u32 finds[kSummaryThreads / kWarpSize];
  finds[warp_index()] =
      __ballot_sync(kAllLanes, addend <= kHighestLowered && addend > -kGapBeyondScores);
  __syncthreads();  // every warp has looked
  return __any_sync(kAllLanes, finds[lane() % (kSummaryThreads / kWarpSize)] != 0);
}

// In a thread's share. As bits, magnitudes compare like integers, with NaN above infinity.
DEVICE float largest_magnitude(const SummariseMaskArguments& args, const ScannedMatrix& matrix,
                               int batch, int scanner) {
  constexpr int kInFlight = 4;
  const bool is_f32 = args.type == Element::f32;
  const u32 step = args.summary.scanners * kSummaryThreads;
  u32 most = 0;
  NO_UNROLL for (u32 first = scanner * kSummaryThreads + threadIdx.x; first < matrix.pieces;
                 first += kInFlight * step) {
    Chunk chunks[kInFlight] = {};
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      const u32 index = min(first + i * step, matrix.pieces - 1);
      const u32 flat_row = divide(index, matrix.row_pieces);
      const u32 piece = index - flat_row * matrix.row_pieces.value;
      const u32 head = divide(flat_row, matrix.rows);
      const char* const row =
          row_address<false>(matrix.view, batch, head, flat_row - head * matrix.rows.value);
      if (args.is_aligned) {
        chunks[i] = reinterpret_cast<const Chunk*>(row)[piece];
      } else {
        const char* const element = row + piece * matrix.view.column_stride;
        chunks[i].words[0] = is_f32 ? *reinterpret_cast<const u32*>(element)
                                    : *reinterpret_cast<const unsigned short*>(element);
      }
    }
    UNROLL for (int i = 0; i < 4 * kInFlight; ++i) {
      const u32 word = chunks[i / 4].words[i % 4];
      most = max(most, max(word & 0x7fffffff, is_f32 ? 0 : word << 16 & 0x7fffffff));
    }
  }
  const float largest = is_f32                      ? __uint_as_float(most)
                        : args.type == Element::f16 ? ptx::unpack<Element::f16>(most, true)
                                                    : ptx::unpack<Element::bf16>(most, true);
  return fminf(largest, infinity());  // a NaN becomes infinity, which fmaxf keeps
}

// For the `block`-th of those that scan.
template <Element kMaskType>
DEVICE void find_magnitudes(const SummariseMaskArguments& args, u32 block) {
  constexpr int kWarps = kSummaryThreads / kWarpSize;
  __shared__ Magnitudes of_warps[kWarps];
  const int batch = block / args.summary.scanners;
  const int scanner = block % args.summary.scanners;
  Magnitudes most{infinity(), infinity()};
  if (needs_bound<kMaskType>(args, batch)) {
    const Magnitudes own{warp_max(largest_magnitude(args, args.q, batch, scanner)),
                         warp_max(largest_magnitude(args, args.k, batch, scanner))};
    if (lane() == 0) of_warps[threadIdx.x / kWarpSize] = own;
    __syncthreads();  // every warp's are there
    most = {warp_max(of_warps[lane() % kWarps].q), warp_max(of_warps[lane() % kWarps].k)};
  }
  if (threadIdx.x == 0) args.summary.magnitudes[block] = most;
}

}  // namespace attnjit::kernel
