// Merges attention over parts of the keys into attention over all of them, by each part's LSE.
#pragma once

#include "helpers/rows.cuh"

namespace attnjit::kernel {

template <class Config>
DEVICE void merge(const MergeArguments& args) {
  for_each_warp_row(args.outer, args.rows, [&](const OuterIndex& at, int row) {
    const float lse =
        lane() < args.part_count ? *address<float>(args.parts[lane()].lse, at, row) : -infinity();
    const float peak = warp_max(lse);
    const float weight = lse == -infinity() ? 0 : ptx::exp2((lse - peak) * kLog2E);
    const float total = warp_sum(weight);
    const float share = weight == 0 ? 0 : weight * ptx::reciprocal(total);
    if (args.merged.lse.data && lane() == 0) {
      *address<float>(args.merged.lse, at, row) = fmaf(ptx::log2(total), kLn2, peak);
    }

    NO_UNROLL for (int first = 0; first < args.columns; first += kWarpSize) {
      const int column = min(first + lane(), args.columns - 1);
      float value = 0;
      for (int part = 0; part < args.part_count; ++part) {
        const StridedView& out = args.parts[part].out;
        const float own =
            load_element(args.part_type, address(out, at, row) + column * out.column_stride);
        const float own_share = __shfl_sync(kAllLanes, share, part);
        if (own_share != 0) value = fmaf(own_share, own, value);  // an empty part may hold anything
      }
      const StridedView& out = args.merged.out;
      if (column == first + lane()) {
        store_element(args.merged_type, address(out, at, row) + column * out.column_stride, value);
      }
    }
  });
}

}  // namespace attnjit::kernel
