// Adds up the first groups of a tensor shaped like the scores, in order; its rows must be aligned
// and padded. Where each sum has one term, it copies every group, from any strides.
#pragma once

#include "helpers/rows.cuh"

namespace attnjit::kernel {

constexpr int kLaneColumns = kSegmentColumns / kWarpSize;

// Lanes take neighbouring columns.
template <Element kSource>
DEVICE void copy_segment(const AddGroupsArguments& args, const char* source, char* result,
                         int start) {
  const int first = start + lane();
  float values[kLaneColumns];
  UNROLL for (int i = 0; i < kLaneColumns; ++i) {
    const int column = min(first + i * kWarpSize, args.columns - 1);
    values[i] = load_element(kSource, source + column * args.source.column_stride);
  }
  UNROLL for (int i = 0; i < kLaneColumns; ++i) {
    if (const int column = first + i * kWarpSize; column < args.columns)
      store_element(args.result_type, result + column * args.result.column_stride, values[i]);
  }
}

// A lane takes whole chunks, and has those of many groups in flight at once.
template <Element kSource>
DEVICE void add_segment(const AddGroupsArguments& args, const char* source, char* result,
                        int start) {
  constexpr int kInChunk = kChunkBytes / bytes_of(kSource);
  constexpr int kChunks = kLaneColumns / kInChunk;
  constexpr int kGroupsInFlight = 8 / kChunks;
  const int first = start + lane() * kLaneColumns;
  if (first >= args.columns) return;
  source += first * args.source.column_stride;
  float sums[kLaneColumns] = {};
  NO_UNROLL for (int left = args.groups; left > 0; left -= kGroupsInFlight) {
    Chunk terms[kGroupsInFlight][kChunks] = {};
    UNROLL for (int g = 0; g < kGroupsInFlight; ++g, source += args.source.group_stride) {
      UNROLL for (int c = 0; c < kChunks; ++c) {
        if (g < left) terms[g][c] = reinterpret_cast<const Chunk*>(source)[c];
      }
    }
    UNROLL for (const auto& chunks : terms) {
      UNROLL for (int i = 0; i < kLaneColumns; ++i) {
        sums[i] += ptx::element_of<kSource>(chunks[i / kInChunk].words, i % kInChunk);
      }
    }
  }
  UNROLL for (int i = 0; i < kLaneColumns; ++i) {
    if (first + i < args.columns)
      store_element(args.result_type, result + (first + i) * args.result.column_stride, sums[i]);
  }
}

template <Element kSource>
DEVICE void add_groups_of(const AddGroupsArguments& args) {
  const int segments = (args.columns + kSegmentColumns - 1) / kSegmentColumns;
  for_each_warp_row(args.outer, args.rows * segments, [&](const OuterIndex& at, int segment) {
    const int row = segment / segments;
    const int start = segment % segments * kSegmentColumns;
    const char* const source = address(args.source, at, row);
    char* const result = address(args.result, at, row);
    if (args.groups == 1) {
      copy_segment<kSource>(args, source, result, start);
    } else {
      add_segment<kSource>(args, source, result, start);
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
