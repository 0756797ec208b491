// Normalises a warp's finished rows and writes them and their LSE.
#pragma once

#include "arguments.h"
#include "fragment.cuh"
#include "ptx/memory.cuh"
#include "sequence.cuh"
#include "softmax.cuh"
#include "swizzle.cuh"
#include "tile_order.cuh"

namespace attnjit::kernel {

DEVICE char* row_address(const OutputView& view, const QueryTile& tile, int row) {
  return view.data + tile.batch * view.batch_stride + tile.head * view.head_stride +
         row * view.row_stride;
}

// 1 / sum. Weights are rounded after they are summed, so a mean of the type's largest values can
// come out a little above them; the factor is then lowered by as much, to keep the result finite.
template <Element kType, int kColumns>
DEVICE float normaliser(Accumulator<kColumns>& output, int r, float sum) {
  constexpr float kLargest = kType == Element::f16 ? 0x1.ffcp15f : 0x1.fep127f;
  float peak = 0;
  UNROLL for (int j = 0; j < output.kOwnColumns; ++j) peak = fmaxf(peak, fabsf(output.at(r, j)));
  const float inverse = ptx::reciprocal(sum);
  return peak * inverse > kLargest && peak < infinity() ? kLargest * ptx::reciprocal(peak)
                                                        : inverse;
}

// A warp's own patch of shared memory, for 16 rows of 64 columns. Passing through it turns the
// four-byte pieces that lanes hold into whole 128-byte lines.
class OutputPatch {
 public:
  static constexpr int kColumns = 64;
  static constexpr int kBytes = kWarpRows * kSwizzleBytes;

  DEVICE explicit OutputPatch(u32 address) : address_(address) {}

  // Writes the rows that the sequence has. `destination` is the first row's first column.
  DEVICE void write(const Operand<kColumns>& pairs, char* destination, long long row_stride,
                    int first_row, const Sequence& sequence) const {
    __syncwarp();  // every lane has read the columns before these
    UNROLL for (int step = 0; step < pairs.kSteps; ++step) {
      ptx::store_matrices(address_ + swizzled(lane() % 16, 2 * step + lane() / 16),
                          pairs.steps[step]);
    }
    __syncwarp();
    u32 chunks[4][4];
    UNROLL for (int i = 0; i < 4; ++i) {
      ptx::load_shared(chunks[i], address_ + swizzled(4 * i + lane() / 8, lane() % 8));
    }
    destination += lane() / 8 * row_stride + lane() % 8 * 16;
    UNROLL for (int i = 0; i < 4; ++i, destination += 4 * row_stride) {
      ptx::store_global_if(sequence.has_query(first_row + 4 * i + lane() / 8), destination,
                           chunks[i]);
    }
  }

 private:
  u32 address_;
};

template <class Config>
DEVICE void store_rows(const ForwardArguments& args, const QueryTile& tile, int warp_row,
                       Accumulator<Config::kValueSize>& output, const RowTotals& totals,
                       OutputPatch patch) {
  const Sequence sequence(args.sequences, tile.batch);
  float factors[kThreadRows];
  bool empty[kThreadRows];
  UNROLL for (int r = 0; r < kThreadRows; ++r) {
    const int row = warp_row + row_in_warp(r);
    const float sum = quad_sum(totals.sum[r]);
    empty[r] = sum == 0;
    factors[r] = normaliser<Config::kType>(output, r, sum);
    if (args.lse.data && sequence.has_query(row) && lane_in_quad() == 0) {
      ptx::store_global(row_address(args.lse, tile, row),
                        Softmax<Config>::log_sum_exp(totals.reference[r], sum, args.scale));
    }
  }

  UNROLL for (int column = 0; column < Config::kValueSize; column += patch.kColumns) {
    Operand<patch.kColumns> pairs;
    UNROLL for (int i = 0; i < patch.kColumns / 4; ++i) {
      const float* const pair = output.values + column / 2 + 2 * i;
      const u32 packed =
          ptx::pack<Config::kType>(pair[0] * factors[i % 2], pair[1] * factors[i % 2]);
      pairs.steps[i / 4][i % 4] = empty[i % 2] ? 0 : packed;
    }
    patch.write(pairs, row_address(args.out, tile, warp_row) + column * kElementBytes,
                args.out.row_stride, warp_row, sequence);
  }
}

}  // namespace attnjit::kernel
