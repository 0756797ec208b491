// The shared memory of the portable JVP and double backward. Every field is an offset in bytes.
#pragma once

#include "abi/tangent_arguments.h"
#include "warp_mma/layout.h"

namespace attnjit::kernel::portable {

// The epilogue buffers come first.
struct TangentLayout {
  SideLayout tile;
  SideLayout block;
  int resident;
  int stages;
  int bytes;
};

constexpr TangentLayout tangent_layout_of(TangentSizes s) {
  const auto tile = [&](int rows, int columns) {
    return warp_mma::tile_bytes(s.element_bytes, rows, columns);
  };
  TangentLayout at{};
  at.tile = side_layout(tile(s.block_m, s.head_size),
                        s.score_gradient ? tile(s.block_m, s.value_size) : 0, s.key_rows, 0);
  at.block = side_layout(tile(s.block_n, s.head_size), tile(s.block_n, s.value_size), !s.key_rows,
                         s.key_rows ? s.block_n : 0);
  Packer memory{s.epilogue_buffers ? s.block_m / kStripRows * kEpilogueBufferBytes : 0};
  at.resident = memory.place(at.tile.bytes);
  at.stages = memory.place(s.stages * at.block.bytes);
  at.bytes = memory.bytes;
  return at;
}

}  // namespace attnjit::kernel::portable
