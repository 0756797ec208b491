// Adds up the first groups of a tensor shaped like the scores, in a fixed order; its rows must be
// aligned and padded. Where each sum has one term, it copies every group, from any strides.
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

// Writes a lane's sums, which are those of the columns from `first` on.
template <Element kSource>
DEVICE void store_sums(const AddGroupsArguments& args, char* result, int first,
                       const float (&sums)[kLaneColumns]) {
  constexpr int kInChunk = kChunkBytes / bytes_of(kSource);
  result += first * args.result.column_stride;
  if (args.result_type == kSource && args.result.column_stride == bytes_of(kSource) &&
      first + kLaneColumns <= args.columns && reinterpret_cast<u64>(result) % kChunkBytes == 0) {
    UNROLL for (int c = 0; c < kLaneColumns / kInChunk; ++c) {
      Chunk chunk;
      UNROLL for (int i = 0; i < 4; ++i) {
        if constexpr (kSource == Element::f32) {
          chunk.words[i] = __float_as_uint(sums[c * kInChunk + i]);
        } else {
          chunk.words[i] = ptx::pack<kSource>(sums[2 * i], sums[2 * i + 1]);
        }
      }
      reinterpret_cast<Chunk*>(result)[c] = chunk;
    }
    return;
  }
  UNROLL for (int i = 0; i < kLaneColumns; ++i) {
    if (first + i < args.columns)
      store_element(args.result_type, result + i * args.result.column_stride, sums[i]);
  }
}

// A lane takes whole chunks, and has those of many groups in flight at once. Where a segment is too
// short for all lanes, they divide its groups as well.
template <Element kSource>
DEVICE void add_segment(const AddGroupsArguments& args, const char* source, char* result,
                        int start) {
  constexpr int kInChunk = kChunkBytes / bytes_of(kSource);
  constexpr int kChunks = kLaneColumns / kInChunk;
  constexpr int kGroupsInFlight = 8 / kChunks;
  const int columns = args.columns - start;
  const int sets = columns <= kSegmentColumns / 4 ? 4 : columns <= kSegmentColumns / 2 ? 2 : 1;
  const int set = lane() * sets / kWarpSize;
  const int first = start + lane() * sets % kWarpSize / sets * kLaneColumns;
  source += first * args.source.column_stride + set * args.source.group_stride;
  float sums[kLaneColumns] = {};
  NO_UNROLL for (int left = first < args.columns ? args.groups - set : 0; left > 0;
                 left -= sets * kGroupsInFlight) {
    Chunk terms[kGroupsInFlight][kChunks] = {};
    UNROLL for (int g = 0; g < kGroupsInFlight; ++g, source += sets * args.source.group_stride) {
      UNROLL for (int c = 0; c < kChunks; ++c) {
        if (g * sets < left) terms[g][c] = reinterpret_cast<const Chunk*>(source)[c];
      }
    }
    UNROLL for (const auto& chunks : terms) {
      UNROLL for (int i = 0; i < kLaneColumns; ++i) {
        sums[i] += ptx::element_of<kSource>(chunks[i / kInChunk].words, i % kInChunk);
      }
    }
  }
  NO_UNROLL for (int left = sets, distance = kWarpSize / 2; left > 1; left /= 2, distance /= 2) {
    UNROLL for (float& sum : sums) sum += __shfl_xor_sync(kAllLanes, sum, distance);
  }
  if (set == 0) store_sums<kSource>(args, result, first, sums);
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
