// A row's statistics: how a sink enters them, and what the backward makes of them.
#pragma once

#include "softmax.cuh"

namespace attnjit::kernel {

DEVICE float log_sum_exp(const RowStatistics& row, const ScoreScale& scale) {
  return fmaf(row.reference, scale.magnitude, row.log2_sum * kLn2);
}

// The base-two logarithm of a sink's weight over the row's sum.
DEVICE float log2_sink_ratio(const RowStatistics& row, const ScoreScale& scale, float sink) {
  return __fmul_rn(fmaf(-row.reference, scale.magnitude, sink), kLog2E) - row.log2_sum;
}

// Adds a logit that has no value, and returns the share of the weight that the keys keep.
DEVICE float add_sink(RowStatistics& row, const ScoreScale& scale, float sink) {
  if (sink == -infinity()) return 1;
  const float ratio = log2_sink_ratio(row, scale, sink);
  // The larger of the two serves as the reference, so neither can overflow.
  if (ratio > 0) row = {0, __fmul_rn(sink, kLog2E)};
  row.log2_sum += ptx::log2(1 + ptx::exp2(-fabsf(ratio)));
  return ptx::reciprocal(1 + ptx::exp2(ratio));
}

DEVICE RowTerms terms_of(const RowStatistics& row, const ScoreScale& scale, float mean) {
  if (row.log2_sum == -infinity()) return {infinity(), 0, 0, 0};  // every weight is zero
  const float base = row.reference * scale.to_log2;
  if (fabsf(base) <= kLargestFusedBase) return {base + row.log2_sum, mean, 0, 0};
  return {row.log2_sum, mean, scale.sign * row.reference, 0};
}

}  // namespace attnjit::kernel
