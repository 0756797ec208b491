// Adds up the first groups of a tensor shaped like the scores, in order. Where each sum has one
// term, it copies every group, to any strides and type.
#pragma once

#include "helpers/rows.cuh"

namespace attnjit::kernel {

// A warp takes a segment of a row, and has the loads of many groups in flight at once.
template <Element kSource>
DEVICE void add_groups_of(const AddGroupsArguments& args) {
  constexpr int kOwnColumns = kSegmentColumns / kWarpSize;
  constexpr int kGroupsInFlight = 8;
  const int segments = (args.columns + kSegmentColumns - 1) / kSegmentColumns;
  for_each_warp_row(args.outer, args.rows * segments, [&](const OuterIndex& at, int segment) {
    const int row = segment / segments;
    const int first = segment % segments * kSegmentColumns + lane();
    const char* source = address(args.source, at, row);
    float sums[kOwnColumns] = {};
    NO_UNROLL for (int left = args.groups; left > 0; left -= kGroupsInFlight) {
      float terms[kGroupsInFlight][kOwnColumns];
      UNROLL for (int g = 0; g < kGroupsInFlight; ++g) {
        UNROLL for (int i = 0; i < kOwnColumns; ++i) {
          const int column = min(first + i * kWarpSize, args.columns - 1);
          terms[g][i] = load_element(kSource, source + column * args.source.column_stride);
        }
        if (g + 1 < left) source += args.source.group_stride;
      }
      UNROLL for (int g = 0; g < kGroupsInFlight; ++g) {
        UNROLL for (int i = 0; i < kOwnColumns; ++i) sums[i] += g < left ? terms[g][i] : 0;
      }
    }
    char* const result = address(args.result, at, row);
    UNROLL for (int i = 0; i < kOwnColumns; ++i) {
      if (const int column = first + i * kWarpSize; column < args.columns)
        store_element(args.result_type, result + column * args.result.column_stride, sums[i]);
    }
  });
}

template <class Config>
DEVICE void add_groups(const AddGroupsArguments& args) {
  if (args.source_type == Element::f32) add_groups_of<Element::f32>(args);
  if (args.source_type == Element::f16) add_groups_of<Element::f16>(args);
  if (args.source_type == Element::bf16) add_groups_of<Element::bf16>(args);
}

}  // namespace attnjit::kernel
