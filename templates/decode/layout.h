// The decode family's shared memory, for the generator and the kernel alike.
//
// The key-parallel loop has only stages. Each has a block of keys and values for each warp, and at
// a split's end the warps' results. The row-parallel loop's stages have one block, and its scratch
// space follows them.
#pragma once

#include "warp_mma/layout.h"

namespace attnjit::kernel::decode {

// Quantised keys and values lie in tiles of q's type, with two bytes for one element.
constexpr int stored_columns(int columns, bool is_quantised) {
  return is_quantised ? columns / 2 : columns;
}

struct Sizes {
  int element_bytes;  // of q
  int head_size;
  int value_size;
  int block_m;
  int block_n;
  int team;  // the warps that divide a strip's columns
  bool is_row_parallel;
  bool is_quantised;
  bool has_values_in_keys;
  bool has_token_scales;
  bool has_key_indices;

  [[nodiscard]] constexpr int warps() const { return block_m / kStripRows * team; }
  [[nodiscard]] constexpr int blocks() const { return is_row_parallel ? 1 : warps(); }

  // Where every warp would widen all of a block, it is done once, in shared memory.
  [[nodiscard]] constexpr bool widens_stages() const {
    return is_quantised && is_row_parallel && team == 1;
  }
};

struct Layout {
  // Offsets in a block, which starts with its keys. The last three have a float for each key.
  int values;
  int key_scales;
  int value_scales;
  int holes;
  int block_bytes;

  int result_totals;  // the offset of a row's row_max and sum, after its floats of output
  int result_bytes;   // of a row
  int stage_bytes;

  // Offsets in the scratch space.
  int partial_scores;
  int widened_keys;
  int widened_values;
  int votes;
  int scratch_bytes;

  [[nodiscard]] constexpr int bytes(int stages) const {
    return stages * stage_bytes + scratch_bytes;
  }
};

constexpr Layout layout_of(Sizes s) {
  constexpr int kWordBytes = 4;
  const auto tile = [&](int columns, bool is_quantised) {
    return warp_mma::tile_bytes(s.element_bytes, s.block_n, stored_columns(columns, is_quantised));
  };
  Layout at{};
  Packer block{tile(s.head_size, s.is_quantised)};
  at.values = s.has_values_in_keys ? 0 : block.place(tile(s.value_size, s.is_quantised));
  at.key_scales = block.place(s.has_token_scales ? s.block_n * kWordBytes : 0);
  at.value_scales = block.place(s.has_token_scales ? s.block_n * kWordBytes : 0);
  at.holes = block.place(s.has_key_indices ? s.block_n * kWordBytes : 0);
  at.block_bytes = round_up(block.bytes, kSwizzleBytes);

  if (s.is_row_parallel) {
    at.stage_bytes = at.block_bytes;
    Packer scratch;
    at.partial_scores = scratch.place(s.team > 1 ? s.team * s.block_m * s.block_n * kWordBytes : 0);
    at.widened_keys = scratch.place(s.widens_stages() ? tile(s.head_size, false) : 0);
    at.widened_values = scratch.place(s.widens_stages() ? tile(s.value_size, false) : 0);
    at.votes = scratch.place(s.warps() * kWordBytes);
    at.scratch_bytes = scratch.bytes;
    return at;
  }

  // The totals take more room than they need, which spreads the rows over the banks.
  Packer row{round_up(s.value_size, 8) * kWordBytes};
  at.result_totals = row.place(2 * kChunkBytes);
  at.result_bytes = row.bytes;

  const int blocks = s.blocks() * at.block_bytes;
  const int results = s.block_m * row.bytes;
  at.stage_bytes = round_up(blocks > results ? blocks : results, kSwizzleBytes);
  return at;
}

}  // namespace attnjit::kernel::decode
