// The portable family's shared memory, for the generator and the kernels alike. Every field of a
// layout is an offset in bytes, unless it says otherwise. What a kernel does not use takes no room.
#pragma once

#include "abi/slabs.h"
#include "warp_mma/layout.h"

namespace attnjit::kernel::portable {

constexpr int kFusedStepColumns = 32;  // of a block, that a fused warp has in registers at a time

// Sliced sums: each warp takes so many columns of a gradient.
constexpr int kSummedColumns = kSwizzleBytes / 2;

// And so many of a tile's strips: the fewest that leave no slice without a warp.
constexpr int summed_strips(int strips, int warps, int slices) {
  int each = 1;
  while (each < strips && (strips % each != 0 || strips / each * slices > warps)) ++each;
  return each;
}

// Queries that stream past bring their terms.
constexpr int terms_bytes(bool key_rows, int block_n) {
  return key_rows ? block_n * int{sizeof(RowTerms)} : 0;
}

struct Sizes {
  int element_bytes;
  int head_size;  // in such elements
  int value_size;
  int value_slab_rows;  // zero unless the values come in slabs
  int block_m;
  int block_n;
  int stages;
  int epilogue_buffers;  // one for each warp, or none
  bool key_rows;
  bool score_gradient;  // if so, dO or V is resident too
  bool staged_bias;
  int swapped_factors;  // 16-bit ones for each score, that warps hand each other
  bool crossed;
  bool fused;
};

// A streamed block. Q or K comes first.
struct StageLayout {
  int vo;
  int bias;
  int terms;
  int out;  // in the fused backward
  int bytes;
};

// For kernels whose matrices fit whole. The epilogue buffers come first.
struct Layout {
  int resident_qk;
  int resident_vo;
  int stages;
  StageLayout stage;
  int gradients;  // of the scores, in the fused backward
  int swap_space;
  int crossing_space;  // for a float of each score
  int bytes;
};

constexpr Layout layout_of(Sizes s) {
  const auto tile = [&](int rows, int columns) {
    return warp_mma::tile_bytes(s.element_bytes, rows, columns);
  };
  // The bias's rows are queries, whichever side is resident.
  const int bias = s.key_rows ? tile(s.block_n, s.block_m) : tile(s.block_m, s.block_n);
  Layout at{};
  Packer stage{tile(s.block_n, s.head_size)};
  at.stage.vo = stage.place(s.value_slab_rows > 0 ? s.value_slab_rows * kSlabKeys
                                                  : tile(s.block_n, s.value_size));
  at.stage.bias = stage.place(s.staged_bias ? bias : 0);
  at.stage.terms = stage.place(terms_bytes(s.key_rows, s.block_n));
  at.stage.out = stage.place(s.fused ? tile(s.block_n, s.value_size) : 0);
  at.stage.bytes = stage.bytes;

  Packer memory{s.epilogue_buffers * kEpilogueBufferBytes};
  at.resident_qk = memory.place(tile(s.block_m, s.head_size));
  at.resident_vo = memory.place(s.score_gradient ? tile(s.block_m, s.value_size) : 0);
  at.stages = memory.place(s.stages * stage.bytes);
  at.gradients = memory.place(s.fused ? tile(s.block_m, s.block_n) : 0);
  at.swap_space = memory.place(s.swapped_factors * 2 * s.block_m * s.block_n);
  at.crossing_space = memory.place(s.crossed ? s.block_m * s.block_n * int{sizeof(float)} : 0);
  at.bytes = memory.bytes;
  return at;
}

struct ChunkedSizes {
  int element_bytes;
  int chunk_columns;
  int slice_columns;
  int block_m;
  int block_n;
  int stages;
  int span;  // zero unless the kernel multiplies what it keeps by slices, as wide.cuh does
  bool key_rows;
  bool paired;
  bool is_forward;
};

// For kernels that stream both sides in chunks of columns. The stages come first. Each holds a
// chunk of the tile, a chunk of the block and its terms; or else a slice of the block.
struct ChunkedLayout {
  int stage_block;
  int stage_terms;
  int stage_bytes;
  int kept;
  int kept_chunks;  // a count, for one thread and one strip of a block
  int bytes;
};

constexpr ChunkedLayout chunked_layout_of(ChunkedSizes s) {
  const auto tile = [&](int rows, int columns) {
    return warp_mma::tile_bytes(s.element_bytes, rows, columns);
  };
  ChunkedLayout at{};
  Packer stage{tile(s.block_m, s.chunk_columns)};
  at.stage_block = stage.place(tile(s.block_n, s.chunk_columns));
  at.stage_terms = stage.place(terms_bytes(s.key_rows, s.block_n));
  const int slice = s.span > 0 ? tile(s.block_n, s.slice_columns) : 0;
  at.stage_bytes = stage.bytes > slice ? stage.bytes : slice;

  // A thread keeps its part of a strip's factors, and in the forward a chunk for its rescaling.
  const int strip_threads = (s.paired ? 2 : 1) * kWarpSize;
  at.kept_chunks = kStripRows * s.block_n * s.element_bytes / strip_threads / kChunkBytes +
                   (s.is_forward ? 1 : 0);
  Packer memory{s.stages * at.stage_bytes};
  at.kept =
      memory.place(s.span * s.block_m / kStripRows * strip_threads * at.kept_chunks * kChunkBytes);
  at.bytes = memory.bytes;
  return at;
}

}  // namespace attnjit::kernel::portable
