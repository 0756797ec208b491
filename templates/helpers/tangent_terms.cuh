// The double backward's preprocessing, after row_terms. It stores the tangents of each query's LSE
// and of its delta, which is rowsum(dO * O'), and those of the gradients that row_terms gives for
// the row's sink and for all its scores.
#pragma once

#include "abi/tangent_arguments.h"
#include "helpers/row_terms.cuh"

namespace attnjit::kernel {

template <class Config>
DEVICE void tangent_terms(const TangentTermsArguments& args) {
  const RowTermsArguments& rows = args.rows;
  const auto [batch, head, row, writes] = own_row<Config>(rows);
  const RowStatistics statistics = read_statistics(rows, batch, head, row);
  const float product = output_product<Config>(rows, batch, head, row, false);
  if (!writes || threadIdx.x % kRowLanes<Config> != 0) return;

  RowTerms tangents{};
  float share = 0;
  float of_sink = 0;
  if (statistics.log2_sum != -infinity()) {
    tangents = {*address<float>(args.lse_tangent, batch, head, row), product, 0, 0};
    const float sink = rows.sinks.data ? sink_of(rows.sinks, rows.heads, head) : -infinity();
    if (sink != -infinity()) {
      const float own = args.sink_tangents.data ? sink_of(args.sink_tangents, rows.heads, head) : 0;
      const float delta = address<RowTerms>(rows.terms, batch, head, row)->delta;
      share = sink_share(statistics, rows.scale, sink);
      of_sink = -share * fmaf(own - tangents.base, delta, tangents.delta);
    }
  }
  *address<RowTerms>(args.term_tangents, batch, head, row) = tangents;
  if (rows.sink_gradients.data) *address<float>(rows.sink_gradients, batch, head, row) = of_sink;
  if (rows.row_gradients.data)
    *address<RowGradient>(rows.row_gradients, batch, head, row) = {-of_sink, 1 - share};
}

}  // namespace attnjit::kernel
