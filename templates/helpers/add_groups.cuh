// Adds up the first groups of a tensor shaped like the scores, in order. Where each sum has one
// term, it copies every group, to any strides and type.
#pragma once

#include "helpers/rows.cuh"

namespace attnjit::kernel {

template <class Config>
DEVICE void add_groups(const AddGroupsArguments& args) {
  constexpr int kInFlight = 8;
  for_each_warp_row(args.outer, args.rows, [&](const OuterIndex& at, int row) {
    NO_UNROLL for (int first = lane(); first < args.columns; first += kInFlight * kWarpSize) {
      const auto for_own_columns = [&](const StridedView& view, int group, auto action) {
        char* const start = address(view, at.batch, at.group + group, at.head, row);
        UNROLL for (int i = 0; i < kInFlight; ++i) {
          const int column = first + i * kWarpSize;
          if (column < args.columns) action(i, start + column * view.column_stride);
        }
      };
      float sums[kInFlight] = {};
      for (int group = 0; group < args.groups; ++group) {
        for_own_columns(args.source, group, [&](int i, const char* element) {
          sums[i] += load_element(args.source_type, element);
        });
      }
      for_own_columns(args.result, 0, [&](int i, char* element) {
        store_element(args.result_type, element, sums[i]);
      });
    }
  });
}

}  // namespace attnjit::kernel
