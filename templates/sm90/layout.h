// The sizes of what kernels with TMA and wgmma keep in shared memory, for the generator and the
// kernels alike.
#pragma once

#include "abi/sizes.h"

namespace attnjit::kernel::sm90 {

constexpr int kElementBytes = 2;
constexpr int kGroupWarps = 4;  // of a warpgroup
constexpr int kGroupThreads = kGroupWarps * kWarpSize;
constexpr int kGroupRows = kGroupWarps * kStripRows;

constexpr int kBoxColumns = kSwizzleBytes / kElementBytes;  // of the widest TMA box
constexpr int kTileAlignment = 8 * kSwizzleBytes;           // where the swizzle's pattern starts

constexpr int kBarrierBytes = 8;
constexpr int kStageBarrierBytes = 2 * kBarrierBytes;  // `full` and `empty`

// A tile is stored as panels of whole swizzled rows, as tile.cuh describes.
constexpr int panels_of(int columns, int row_bytes) {
  return round_up(columns * kElementBytes, row_bytes) / row_bytes;
}

constexpr int tile_bytes(int rows, int columns, int row_bytes = kSwizzleBytes) {
  return panels_of(columns, row_bytes) * rows * row_bytes;
}

// Where a ring of ring.cuh lies, or several equal ones in a row. Tiles need more alignment than
// barriers, so a layout places all rings' tiles first.
struct RingLayout {
  int stages;
  int stage_bytes;
  int rings;
  int first_tile;
  int barriers;
};

constexpr RingLayout place_tiles(Packer& memory, int stages, int stage_bytes, int rings = 1) {
  return {stages, stage_bytes, rings, memory.place(rings * stages * stage_bytes), 0};
}

constexpr void place_barriers(Packer& memory, RingLayout& ring) {
  ring.barriers = memory.place(ring.rings * ring.stages * kStageBarrierBytes);
}

}  // namespace attnjit::kernel::sm90
