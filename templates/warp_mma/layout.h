// The size of a tile for mma.sync and cp.async, for the generator and the kernels alike.
#pragma once

#include "abi/sizes.h"

namespace attnjit::kernel::warp_mma {

constexpr int kStepBytes = 32;  // of each factor's row, in one mma

// A row holds whole steps, filled up with zeros. A column of chunks must spread over all banks:
// 16-bit rows of whole 128-byte lines are swizzled for that, and any others end in an idle chunk,
// which puts them an odd number of chunks apart.
struct RowLayout {
  int steps;
  bool is_swizzled;
  int bytes;
};

constexpr RowLayout row_layout(int element_bytes, int columns) {
  const int used = round_up(columns * element_bytes, kStepBytes);
  const bool is_swizzled = element_bytes == 2 && used % kSwizzleBytes == 0;
  return {used / kStepBytes, is_swizzled, used + (is_swizzled ? 0 : kChunkBytes)};
}

constexpr int tile_bytes(int element_bytes, int rows, int columns) {
  return columns > 0 ? rows * row_layout(element_bytes, columns).bytes : 0;
}

}  // namespace attnjit::kernel::warp_mma
