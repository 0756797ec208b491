// Normalises a warp's finished rows and writes them and their LSE, straight from registers.
#pragma once

#include "arguments.h"
#include "fragment.cuh"
#include "ptx/memory.cuh"
#include "sequence.cuh"
#include "softmax.cuh"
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

template <class Config>
DEVICE void store_rows(const ForwardArguments& args, const QueryTile& tile, int warp_row,
                       Accumulator<Config::kValueSize>& output, const RowTotals& totals) {
  const Sequence sequence(args.sequences, tile.batch);
  const float sums[kThreadRows] = {quad_sum(totals.sum[0]), quad_sum(totals.sum[1])};
  // A row that saw no key is zero, even where its zero weights met a NaN among the values.
  if (__any_sync(kAllLanes, sums[0] == 0 || sums[1] == 0)) {
    UNROLL for (int i = 0; i < Config::kValueSize / 2; ++i) {
      if (sums[i / 2 % 2] == 0) output.values[i] = 0;
    }
  }

  UNROLL for (int r = 0; r < kThreadRows; ++r) {
    const int row = warp_row + row_in_warp(r);
    const float factor = normaliser<Config::kType>(output, r, sums[r] == 0 ? 1 : sums[r]);
    char* const address = row_address(args.out, tile, row) + 16 * lane_in_quad();

    // The transpose gives each lane eight adjacent columns, so that a quad writes whole sectors.
    UNROLL for (int j = 0; j < output.kOwnColumns; j += 8) {
      u32 words[4];
      UNROLL for (int i = 0; i < 4; ++i) {
        words[i] = ptx::pack<Config::kType>(output.at(r, j + 2 * i) * factor,
                                            output.at(r, j + 2 * i + 1) * factor);
      }
      quad_transpose(words);
      if (sequence.has_query(row)) ptx::store_global(address + 4 * j * kElementBytes, words);
    }

    if (args.lse.data && sequence.has_query(row) && lane_in_quad() == 0) {
      ptx::store_global(row_address(args.lse, tile, row),
                        Softmax<Config>::log_sum_exp(totals.reference[r], sums[r], args.scale));
    }
  }
}

}  // namespace attnjit::kernel
