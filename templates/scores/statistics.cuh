// A row's statistics, which are its LSE in two parts: how an attention sink enters them, and how
// the backward turns them into row terms.
#pragma once

#include "abi/helper_arguments.h"
#include "core/view.cuh"
#include "scores/softmax.cuh"

namespace attnjit::kernel {

DEVICE float log_sum_exp(const RowStatistics& row, const ScoreScale& scale) {
  return fmaf(row.row_max, scale.magnitude, row.log2_sum * kLn2);
}

DEVICE float sink_of(const Sinks& sinks, const Heads& heads, int head) {
  return load_element(sinks.type, address(sinks, heads, 0, head));
}

// Against the row's row_max, as log2_sum is. It is never -inf, which stands for no weight at all.
DEVICE float log2_sink_weight(const RowStatistics& row, const ScoreScale& scale, float sink) {
  const float above = __fmul_rn(fmaf(-row.row_max, scale.magnitude, sink), kLog2E);
  return ptx::clamp(above, -0x1.fffffep127f, infinity());
}

// Adds a logit that has no value, and returns the share of the weight that the keys keep.
DEVICE float add_sink(RowStatistics& row, float& lse, const ScoreScale& scale, float sink) {
  if (sink == -infinity()) return 1;
  const float own = log2_sink_weight(row, scale, sink);
  const float ratio = own - row.log2_sum;
  // The smaller of the two is added to the larger, so nothing can overflow.
  const float growth = ptx::log2(1 + ptx::exp2(-fabsf(ratio)));
  row.log2_sum = (ratio > 0 ? own : row.log2_sum) + growth;
  lse = fmaf(growth, kLn2, ratio > 0 ? sink : lse);
  return ptx::reciprocal(1 + ptx::exp2(ratio));
}

// The share of a row's weight that its sink has. fminf turns inf - inf into the whole.
DEVICE float sink_share(const RowStatistics& row, const ScoreScale& scale, float sink) {
  return ptx::exp2(fminf(log2_sink_weight(row, scale, sink) - row.log2_sum, 0));
}

DEVICE RowStatistics read_statistics(const RowTermsArguments& args, int batch, int head, int row) {
  return *address<RowStatistics>(args.statistics, batch, head, row);
}

// An empty row's LSE has no gradient.
DEVICE float read_grad_lse(const RowTermsArguments& args, const RowStatistics& statistics,
                           int batch, int head, int row) {
  return args.grad_lse.data && statistics.log2_sum != -infinity()
             ? *address<float>(args.grad_lse, args.heads, batch, head, row)
             : 0;
}

DEVICE RowTerms terms_of(const RowStatistics& row, const ScoreScale& scale, float delta) {
  if (row.log2_sum == -infinity()) return {infinity(), 0, 0, 0};  // every weight is zero
  const float base = row.row_max * scale.to_log2;
  if (fabsf(base) <= kLargestFusedBase || scale.sign == 0)
    return {base + row.log2_sum, delta, 0, 0};
  return {row.log2_sum, delta, scale.sign * row.row_max, 0};
}

}  // namespace attnjit::kernel
