// The Hopper family's shared memory, for the generator and the kernels alike. Every field of a
// layout is an offset in bytes, unless it says otherwise. What a kernel does not use takes no room.
#pragma once

#include "abi/ordered_arguments.h"
#include "abi/slabs.h"
#include "sm90/layout.h"

namespace attnjit::kernel::hopper {

constexpr int terms_bytes(int queries) { return queries * int{sizeof(RowTerms)}; }

constexpr int kQueuedTileBytes = 80;

// A warpgroup's rows of the resident matrices. Q or K comes first.
struct ResidentLayout {
  int vo;
  int bytes;
};

constexpr ResidentLayout resident_layout(int qk_columns, int vo_columns) {
  Packer memory{sm90::tile_bytes(sm90::kGroupRows, qk_columns)};
  const int vo = memory.place(sm90::tile_bytes(sm90::kGroupRows, vo_columns));
  return {vo, memory.bytes};
}

// A slab of values may have more rows than a TMA box.
constexpr int slab_box_rows(int rows) { return rows > 256 ? rows / 2 : rows; }

// Of an 8-bit P V, with so many columns still to come.
constexpr int slice_columns(int left, bool is_chained) {
  return is_chained || left < 64 ? left : 64;
}

struct Sizes {
  int head_size;  // in 16-bit elements
  int value_size;
  int value_slab_rows;  // zero unless the values come in slabs
  int block_m;
  int block_n;
  int stages;
  int tile_stages;
  int bias_stages;  // zero unless the bias is staged
  bool key_rows;
  bool score_gradient;  // if so, dO or V is resident too
  bool epilogue_buffers;
};

// Of every kernel but the fused backward.
struct Layout {
  sm90::RingLayout qk;
  sm90::RingLayout vo;
  sm90::RingLayout bias;
  sm90::RingLayout resident;  // a ring for each consumer warpgroup
  int epilogue_buffers;
  sm90::RingLayout terms;  // of the queries, where those stream past
  sm90::RingLayout queue;  // of tiles
  int near_end;
  int bytes;
};

constexpr Layout layout_of(Sizes s) {
  const int groups = s.block_m / sm90::kGroupRows;
  // The bias's rows are queries, whichever side is resident.
  const int bias =
      s.key_rows ? sm90::tile_bytes(s.block_n, s.block_m) : sm90::tile_bytes(s.block_m, s.block_n);
  const int resident = resident_layout(s.head_size, s.score_gradient ? s.value_size : 0).bytes;
  Packer memory;
  Layout at{};
  // Both slabs share a stage, which saves each step a wait.
  at.qk = sm90::place_tiles(
      memory, s.stages, sm90::tile_bytes(s.block_n, s.head_size) + s.value_slab_rows * kSlabKeys);
  at.vo = sm90::place_tiles(memory, s.value_slab_rows > 0 ? 0 : s.stages,
                            sm90::tile_bytes(s.block_n, s.value_size));
  at.bias = sm90::place_tiles(memory, s.bias_stages, bias);
  at.resident = sm90::place_tiles(memory, s.tile_stages, resident, groups);
  at.epilogue_buffers =
      memory.place(s.epilogue_buffers ? groups * sm90::kGroupWarps * kEpilogueBufferBytes : 0);
  at.terms = sm90::place_tiles(memory, s.key_rows ? s.stages : 0, terms_bytes(s.block_n));
  // Beside those that are loaded, one is being stored, one worked on and one looked up.
  at.queue = sm90::place_tiles(memory, s.tile_stages + 3, kQueuedTileBytes);
  sm90::place_barriers(memory, at.queue);
  sm90::place_barriers(memory, at.qk);
  sm90::place_barriers(memory, at.vo);
  sm90::place_barriers(memory, at.bias);
  sm90::place_barriers(memory, at.terms);
  sm90::place_barriers(memory, at.resident);
  at.near_end = memory.place(sm90::kBarrierBytes);
  at.bytes = memory.bytes;
  return at;
}

constexpr int kFusedWarps = 2 * sm90::kGroupWarps;  // the fused backward's consumers

// Its keys lie in groups, each of which has a ResidentLayout.
constexpr int key_groups(int keys) { return round_up(keys, sm90::kGroupRows) / sm90::kGroupRows; }

// Its block of queries. Q comes first.
struct QueryBlockLayout {
  int grad_out;
  int out;
  int bytes;
};

constexpr QueryBlockLayout query_block_layout(int rows, int head_size, int value_size) {
  Packer memory{sm90::tile_bytes(rows, head_size)};
  const int grad_out = memory.place(sm90::tile_bytes(rows, value_size));
  const int out = memory.place(sm90::tile_bytes(rows, value_size));
  return {grad_out, out, memory.bytes};
}

struct FusedSizes {
  int head_size;
  int value_size;
  int keys;
  int block_n;
  int stages;
  int tile_stages;
  bool epilogue_buffers;
};

struct FusedLayout {
  sm90::RingLayout keys;
  sm90::RingLayout queries;
  sm90::RingLayout gradients;  // of the scores
  int epilogue_buffers;
  sm90::RingLayout terms;
  sm90::RingLayout drawn;  // work items
  int bytes;
};

constexpr FusedLayout fused_layout_of(FusedSizes s) {
  const int groups = key_groups(s.keys);
  Packer memory;
  FusedLayout at{};
  at.keys = sm90::place_tiles(memory, s.tile_stages,
                              groups * resident_layout(s.head_size, s.value_size).bytes);
  at.queries = sm90::place_tiles(memory, s.stages,
                                 query_block_layout(s.block_n, s.head_size, s.value_size).bytes);
  at.gradients =
      sm90::place_tiles(memory, 1, sm90::tile_bytes(groups * sm90::kGroupRows, s.block_n));
  at.epilogue_buffers = memory.place(s.epilogue_buffers ? kFusedWarps * kEpilogueBufferBytes : 0);
  at.terms = sm90::place_tiles(memory, s.stages, terms_bytes(s.block_n));
  at.drawn = sm90::place_tiles(memory, 4, sizeof(unsigned));
  sm90::place_barriers(memory, at.drawn);
  sm90::place_barriers(memory, at.keys);
  sm90::place_barriers(memory, at.queries);
  sm90::place_barriers(memory, at.gradients);
  sm90::place_barriers(memory, at.terms);
  at.bytes = memory.bytes;
  return at;
}

constexpr int ordered_term_bytes(int queries) { return kTermKinds * queries * int{sizeof(float)}; }

struct OrderedLayout {
  sm90::RingLayout keys;
  sm90::RingLayout queries;
  int gradients;            // of the scores, in two stages
  sm90::RingLayout pieces;  // of dQ: a ring of one stage for each warpgroup
  int terms;                // for each stage of the queries
  sm90::RingLayout queue;
  int near_end;
  int bytes;
};

constexpr OrderedLayout ordered_layout_of(int head_size, int value_size, int stages,
                                          int tile_stages) {
  const int block = ordered_block(head_size);
  Packer memory;
  OrderedLayout at{};
  at.keys = sm90::place_tiles(memory, tile_stages,
                              kBlockPieces * resident_layout(head_size, value_size).bytes);
  at.queries = sm90::place_tiles(
      memory, stages, sm90::tile_bytes(block, head_size) + sm90::tile_bytes(block, value_size));
  at.gradients = memory.place(2 * sm90::tile_bytes(kBlockPieces * sm90::kGroupRows, block));
  at.pieces =
      sm90::place_tiles(memory, 1, piece_floats(head_size) * int{sizeof(float)}, kBlockPieces);
  at.terms = memory.place(stages * ordered_term_bytes(block));
  at.queue = sm90::place_tiles(memory, tile_stages + 3, kQueuedTileBytes);
  sm90::place_barriers(memory, at.queue);
  sm90::place_barriers(memory, at.keys);
  sm90::place_barriers(memory, at.queries);
  sm90::place_barriers(memory, at.pieces);
  at.near_end = memory.place(sm90::kBarrierBytes);
  at.bytes = memory.bytes;
  return at;
}

}  // namespace attnjit::kernel::hopper
