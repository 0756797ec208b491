// Normalises a warp's finished rows, and writes them with their LSE and statistics.
#pragma once

#include "epilogue/store.cuh"
#include "indexing/tile_scheduler.cuh"
#include "scores/softmax.cuh"
#include "scores/statistics.cuh"

namespace attnjit::kernel {

// 1 / sum. Weights are rounded after they are summed, so a mean of the type's largest values can
// come out a little above them; the factor is then lowered by as much, to keep the result finite.
template <Element kType, int kColumns>
DEVICE float normaliser(Accumulator<kColumns>& output, int r, float sum) {
  constexpr float kLargest = largest_of(kType);
  float peak = 0;
  UNROLL for (int j = 0; j < output.kOwnColumns; ++j) peak = fmaxf(peak, fabsf(output.at(r, j)));
  const float inverse = ptx::reciprocal(sum);
  // The reciprocal of a peak above 2^126 would underflow.
  return peak * inverse > kLargest && peak < infinity() ? kLargest / 4 * ptx::reciprocal(peak / 4)
                                                        : inverse;
}

// `output` holds the columns from `column` on.
template <class Config, int kColumns>
DEVICE void store_output(const ForwardArguments& args, const Tile& tile, int warp_row,
                         Accumulator<kColumns>& output, const RowTotals& totals,
                         EpilogueBuffer buffer, int column = 0) {
  const Call& call = args.mainloop.call;
  const Span& queries = tile.sequence.queries;
  const int batch = tile.sequence.batch;
  const bool is_part = Config::kMaySplit && args.out_parts.data;
  const int head = Config::kMaySplit ? part_of(args.mainloop.splits, tile) : tile.head;
  RowFactors rows;
  UNROLL for (int r = 0; r < kThreadRows; ++r) {
    const int row = warp_row + row_in_warp(r);
    const float sum = quad_sum(tile.sequence.is_broken ? not_a_number() : totals.sum[r]);
    rows.empty[r] = sum == 0;
    // Scaled values may truly be beyond the type's range, and must then overflow.
    rows.factor[r] = Config::kE4m3Inputs
                         ? ptx::reciprocal(sum)
                         : normaliser<Config::kType>(output, r, totals.normaliser(r, sum));
    RowStatistics statistics{rows.empty[r] ? 0 : totals.row_max[r],
                             ptx::log2(Softmax<Config>::unscaled(sum, call.scale))};
    float lse = log_sum_exp(statistics, call.scale);
    if (Config::kSinks && !is_part && uses(queries, row)) {
      const float sink = sink_of(call.sinks, call.heads, tile.head);
      rows.factor[r] *= add_sink(statistics, lse, call.scale, sink);
    }
    if (Config::kDropout) rows.factor[r] *= call.dropout.kept_scale;

    const bool writes = owns(queries, row) && lane_in_quad() == 0;
    if (args.lse.data && writes) {
      *address<float>(args.lse, batch, head, queries.start + row) = lse;
    }
    if (args.statistics.data && writes) {
      *address<RowStatistics>(args.statistics, batch, head, queries.start + row) = statistics;
    }
  }
  if (is_part) return store_part(output, rows, args.out_parts, batch, head, queries, warp_row);
  store_rows<Config>(output, rows,
                     {args.out, batch, tile.head, queries, warp_row, column, Config::kValueSize},
                     buffer);
}

}  // namespace attnjit::kernel
