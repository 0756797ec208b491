// The shared memory of the Hopper JVP and double backward. Every field is an offset in bytes.
#pragma once

#include "abi/tangent_arguments.h"
#include "hopper/layout.h"

namespace attnjit::kernel::hopper {

struct TangentLayout {
  SideLayout rows;  // of one warpgroup
  SideLayout block;
  sm90::RingLayout resident;  // a ring for each consumer warpgroup
  sm90::RingLayout blocks;
  int epilogue_buffers;
  sm90::RingLayout queue;
  int near_end;
  int bytes;
};

constexpr TangentLayout tangent_layout_of(TangentSizes s) {
  using sm90::kGroupRows;
  using sm90::tile_bytes;
  TangentLayout at{};
  at.rows = side_layout(tile_bytes(kGroupRows, s.head_size),
                        s.score_gradient ? tile_bytes(kGroupRows, s.value_size) : 0, s.key_rows, 0);
  at.block = side_layout(tile_bytes(s.block_n, s.head_size), tile_bytes(s.block_n, s.value_size),
                         !s.key_rows, s.key_rows ? s.block_n : 0);
  Packer memory;
  at.resident = sm90::place_tiles(memory, s.tile_stages, at.rows.bytes, s.block_m / kGroupRows);
  at.blocks = sm90::place_tiles(memory, s.stages, round_up(at.block.bytes, sm90::kTileAlignment));
  at.epilogue_buffers =
      memory.place(s.epilogue_buffers ? s.block_m / kStripRows * kEpilogueBufferBytes : 0);
  at.queue = sm90::place_tiles(memory, s.tile_stages + 3, kQueuedTileBytes);
  sm90::place_barriers(memory, at.queue);
  sm90::place_barriers(memory, at.resident);
  sm90::place_barriers(memory, at.blocks);
  at.near_end = memory.place(sm90::kBarrierBytes);
  at.bytes = memory.bytes;
  return at;
}

}  // namespace attnjit::kernel::hopper
