// The decode family's shared memory, for the generator and the kernel alike. It is all stages. A
// stage has a block of keys and values for each warp, and at a split's end the warps' results.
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
  bool is_quantised;
};

struct StageLayout {
  int block_values;  // their offset in a block, after its keys
  int block_bytes;
  int result_totals;  // the offset of a row's row_max and sum, after its floats of output
  int result_bytes;   // of a row
  int bytes;
};

constexpr StageLayout stage_layout(Sizes s) {
  const auto tile = [&](int columns) {
    return warp_mma::tile_bytes(s.element_bytes, s.block_n,
                                stored_columns(columns, s.is_quantised));
  };
  StageLayout at{};
  Packer block{tile(s.head_size)};
  at.block_values = block.place(tile(s.value_size));
  at.block_bytes = block.bytes;

  // The totals take more room than they need, which spreads the rows over the banks.
  Packer row{round_up(s.value_size, 8) * int{sizeof(float)}};
  at.result_totals = row.place(2 * kChunkBytes);
  at.result_bytes = row.bytes;

  const int blocks = s.block_m / kStripRows * block.bytes;
  const int results = s.block_m * row.bytes;
  at.bytes = round_up(blocks > results ? blocks : results, kSwizzleBytes);
  return at;
}

}  // namespace attnjit::kernel::decode
