// The pair family's shared memory, for the generator and the kernels alike. Every field of a layout
// is an offset in bytes, unless it says otherwise. What a kernel does not use takes no room.
#pragma once

#include "abi/arguments.h"
#include "sm90/layout.h"

namespace attnjit::kernel::pair {

constexpr int kMostStageKeys = 32 * kWarpSize;  // so that a lane's keys have a bit each in a word
constexpr int kMostTileStages = 4;
constexpr int kRedoFlags = kWarpSize;        // a lane looks at each
constexpr int kListedItems = 2 * kWarpSize;  // whose masked slices a block looks for at a time
constexpr int kFlagBytes = 4;

constexpr int narrow_tile_bytes(int rows, int halves) {
  return sm90::tile_bytes(rows, halves, narrow_row_bytes(halves));
}

// Of the rows of factors.cuh.
constexpr int factor_bytes(int rows) { return narrow_tile_bytes(rows, kStepDepth); }

// What a producer warp adds to a stage, for so many keys or queries over all its slices: their rows
// of factors on the short cut, and then their addends or their terms.
struct ExtrasLayout {
  int floats;
  int bytes;
};

constexpr ExtrasLayout extras_layout(int rows, bool of_keys, bool short_cut) {
  Packer memory{short_cut ? factor_bytes(rows) : 0};
  const int floats = memory.place(rows * (of_keys ? int{sizeof(float)} : int{sizeof(RowTerms)}));
  return {floats, memory.bytes};
}

struct Sizes {
  int head_size;
  int value_size;
  int bias_halves;  // in one element of the bias; zero without one
  int block_m;
  int block_n;
  int step_n;
  int slices;
  int warp_slices;
  int stages;
  int tile_stages;
  bool key_rows;
  bool score_gradient;
  bool sums_bias;
  bool short_cut;
  bool epilogue_buffers;
};

constexpr int consumer_warps(Sizes s) { return s.block_m / kStripRows * s.slices / s.warp_slices; }

// The bias of a tile and some columns is stored as panels, of one TMA box each. Its rows are
// queries, whichever side is resident.
struct BiasPanels {
  int count;
  int rows;
  int row_bytes;

  [[nodiscard]] constexpr int bytes() const { return count * rows * row_bytes; }
};

constexpr BiasPanels bias_panels(Sizes s, int columns) {
  const int halves = s.bias_halves * (s.key_rows ? s.block_m : columns);
  // Pairs of floats meet in the same banks unless rows are this short. But TMA is slow with such
  // rows, so they pay only for a bias that stays.
  const bool has_short_rows = s.sums_bias && !s.key_rows && s.bias_halves == 2;
  const int row_bytes = has_short_rows ? 8 * int{sizeof(float)} : narrow_row_bytes(halves);
  return {sm90::panels_of(halves, row_bytes), s.key_rows ? columns : s.block_m, row_bytes};
}

constexpr int bias_bytes(Sizes s, int columns) { return bias_panels(s, columns).bytes(); }

// A resident tile or a streamed block, in each slice. Q or K comes first.
struct StageLayout {
  int rows;       // a count, for one slice
  bool of_keys;   // or else of queries
  bool is_whole;  // or else Q alone
  bool has_bias;
  int vo;
  int bias;
  int extras;  // TMA writes all that lies before them
  int bytes;
};

constexpr StageLayout stage_layout(Sizes s, bool is_resident) {
  StageLayout at{};
  at.rows = is_resident ? s.block_m : s.block_n;
  at.of_keys = is_resident == s.key_rows;
  at.is_whole = at.of_keys || s.score_gradient;
  at.has_bias = !is_resident && !s.sums_bias;
  const int rows = s.slices * at.rows;
  Packer memory{narrow_tile_bytes(rows, s.head_size)};
  at.vo = memory.place(at.is_whole ? narrow_tile_bytes(rows, s.value_size) : 0);
  at.bias = memory.place(at.has_bias ? bias_bytes(s, at.rows) : 0);
  at.extras = memory.place(at.is_whole ? extras_layout(rows, at.of_keys, s.short_cut).bytes : 0);
  at.bytes = round_up(memory.bytes, sm90::kTileAlignment);
  return at;
}

// A step's equal rows of factors that pick out delta, for a tile of queries on the short cut.
constexpr int delta_rows(Sizes s) {
  return s.short_cut && s.score_gradient && !s.key_rows ? s.step_n : 0;
}

// A step's rows of ones, as wide as those of the values, for the forward's short cut.
constexpr int ones_bytes(Sizes s) {
  return s.short_cut && !s.score_gradient ? narrow_tile_bytes(kStepDepth, s.value_size) : 0;
}

struct Layout {
  sm90::RingLayout tiles;
  sm90::RingLayout blocks;
  sm90::RingLayout chunk;  // of the bias, which stays while its gradient is summed
  int delta_rows;
  int ones;
  int epilogue_buffers;
  int redo_flags;
  int masked_slices;
  int kind_flags;  // one for each stage of the tiles
  int bytes;
};

constexpr Layout layout_of(Sizes s) {
  Packer memory;
  Layout at{};
  at.tiles = sm90::place_tiles(memory, s.tile_stages, stage_layout(s, true).bytes);
  at.blocks = sm90::place_tiles(memory, s.stages, stage_layout(s, false).bytes);
  at.chunk = sm90::place_tiles(memory, s.sums_bias ? 1 : 0, bias_bytes(s, kChunkKeys));
  at.delta_rows = memory.place(factor_bytes(delta_rows(s)));
  at.ones = memory.place(ones_bytes(s));
  at.epilogue_buffers =
      memory.place(s.epilogue_buffers ? consumer_warps(s) * kEpilogueBufferBytes : 0);
  at.redo_flags = memory.place(kRedoFlags * kFlagBytes);
  at.masked_slices = memory.place(s.short_cut ? kListedItems * kFlagBytes : 0);
  at.kind_flags = memory.place(kMostTileStages * kFlagBytes);
  sm90::place_barriers(memory, at.tiles);
  sm90::place_barriers(memory, at.blocks);
  sm90::place_barriers(memory, at.chunk);
  at.bytes = memory.bytes;
  return at;
}

}  // namespace attnjit::kernel::pair
