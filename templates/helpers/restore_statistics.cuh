// The statistics, for a backward that has only the LSE. A large LSE has absorbed its sum, as in a
// row whose every key has a bias of -1e9. So this first searches for one; if there is any, the
// forward runs again for its statistics; and then this runs again to choose between the two.
#pragma once

#include "helpers/rows.cuh"
#include "scores/statistics.cuh"

namespace attnjit::kernel {

DEVICE bool is_large(float lse) {
  return fabsf(lse * kLog2E) > kLargestFusedBase && fabsf(lse) < infinity();
}

// `own` is from the forward, if the LSE is large. They can disagree only if the LSE also covers
// keys that this call lacks, as in ring attention.
DEVICE RowStatistics statistics_of(float lse, const RowStatistics* own, const ScoreScale& scale) {
  if (!is_large(lse)) return {0, lse * kLog2E};
  const bool agrees = fabsf(log_sum_exp(*own, scale) - lse) <= 0x1p-22f * fabsf(lse);
  return agrees ? *own : RowStatistics{lse * ptx::reciprocal(scale.magnitude), 0};
}

template <class Config>
DEVICE void restore_statistics(const RestoreStatisticsArguments& args) {
  const int tasks = (args.queries + kWarpSize - 1) / kWarpSize;
  for_each_warp_row(args.outer, tasks, [&](const OuterIndex& at, int task) {
    const int row = task * kWarpSize + lane();
    if (row >= args.queries) return;
    const float lse = *address<float>(args.lse, at.batch, at.head, row);
    auto* const statistics = address<RowStatistics>(args.statistics, at.batch, at.head, row);
    if (!args.searches) {
      *statistics = statistics_of(lse, statistics, args.scale);
    } else if (is_large(lse)) {
      *args.has_large_lse = 1;
    }
  });
}

}  // namespace attnjit::kernel
