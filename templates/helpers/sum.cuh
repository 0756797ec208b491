// Sums one float for each row into a gradient that broadcasts, always in the same order.
#pragma once

#include "helpers/rows.cuh"

namespace attnjit::kernel {

template <class Config>
DEVICE void sum(const SumArguments& args) {
  // Lanes share the rows if those are summed, and otherwise the batch entries and heads.
  const bool share_rows = args.summed_rows > 1;
  for_each_warp_row(args.kept, args.kept_rows, [&](const OuterIndex& kept, int kept_row) {
    StridedView source = args.source;
    source.data = address(source, kept, kept_row);
    float total = 0;
    NO_UNROLL for (u32 i = share_rows ? 0 : lane(); i < count_of(args.summed);
                   i += share_rows ? 1 : kWarpSize) {
      const OuterIndex at(i, args.summed);
      float part = 0;
      for (int row = share_rows ? lane() : 0; row < args.summed_rows; row += kWarpSize) {
        part += *address<float>(source, at, row);
      }
      total += part;
    }
    total = warp_sum(total);
    if (lane() == 0) store_element(args.result_type, address(args.result, kept, kept_row), total);
  });
}

}  // namespace attnjit::kernel
