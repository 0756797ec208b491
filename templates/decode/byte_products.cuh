// The two products, with quantised keys and values. Bytes reach the registers two to each of
// ldmatrix's elements, and are widened there. That shuffles the columns, which is undone where it
// is free: of every 16, lane t of a quad holds the queries' and the output's columns 4t to 4t + 3.
#pragma once

#include "decode/block.cuh"
#include "ptx/bytes.cuh"
#include "ptx/mma.cuh"

namespace attnjit::kernel::decode {

template <class Config, int kHalf>
DEVICE u32 widened(u32 word) {
  return ptx::widen<Config::kType, Config::kBytes, kHalf>(word);
}

// scores += queries * keys^T
template <class Config, class Queries, class Keys>
DEVICE void multiply_bytes(Accumulator<Config::kBlockN>& scores, const Queries& queries,
                           const Keys& keys) {
  UNROLL for (int step = 0; step < Queries::kSteps; step += 2) {
    UNROLL for (int row = 0; row < Config::kBlockN; row += 16) {
      u32 words[4];
      keys.read_right(words, row, step / 2);
      UNROLL for (int i = 0; i < 4; ++i) {
        if (step + i % 2 == Queries::kSteps) continue;
        const u32 right[2] = {widened<Config, 0>(words[i]), widened<Config, 1>(words[i])};
        ptx::mma<Config::kType>(scores.values + row / 2 + i / 2 * 4, queries.held[step + i % 2],
                                right);
      }
    }
  }
}

// output += weights * values. Of every 16 columns, the even ones come first.
template <class Config, int kColumns, class Values>
DEVICE void accumulate_bytes(Accumulator<kColumns>& output,
                             const Operand<Config::kType, Config::kBlockN>& weights,
                             const Values& values) {
  UNROLL for (int step = 0; step < weights.kSteps; ++step) {
    UNROLL for (int column = 0; column < kColumns; column += 32) {
      u32 words[4];
      values.read_right_transposed(words, step * kStepDepth, column / 32);
      UNROLL for (int i = 0; i < 4 && column + 8 * i < kColumns; i += 2) {
        const u32 first = ptx::pick_bytes<0x3120>(words[i], 0);
        const u32 second = ptx::pick_bytes<0x3120>(words[i + 1], 0);
        const u32 even[2] = {widened<Config, 0>(first), widened<Config, 0>(second)};
        const u32 odd[2] = {widened<Config, 1>(first), widened<Config, 1>(second)};
        float* const sums = output.values + column / 2 + 4 * i;
        ptx::mma<Config::kType>(sums, weights.steps[step], even);
        ptx::mma<Config::kType>(sums + 4, weights.steps[step], odd);
      }
    }
  }
}

// All threads widen a block's keys or values for the ordinary products instead. Neighbouring lanes
// take different rows, which lie in different banks in both matrices.
template <class Config, int kColumns, class Widened, class Stored>
DEVICE void widen_matrix(const Widened& to, const Stored& from) {
  constexpr int kCount = Config::kBlockN * kColumns / kChunkBytes;
  UNROLL for (int first = 0; first < kCount; first += Config::kThreads) {
    const u32 own = first + threadIdx.x;
    if (first + Config::kThreads > kCount && own >= kCount) break;
    const u32 row = own % Config::kBlockN;
    const u32 chunk = own / Config::kBlockN;
    u32 words[4];
    ptx::load_shared(words, from.chunk(row, chunk));
    UNROLL for (int half = 0; half < 2; ++half) {
      const u32* const pair = words + 2 * half;
      ptx::store_shared(to.chunk(row, 2 * chunk + half),
                        {widened<Config, 0>(pair[0]), widened<Config, 1>(pair[0]),
                         widened<Config, 0>(pair[1]), widened<Config, 1>(pair[1])});
    }
  }
}

}  // namespace attnjit::kernel::decode
