// The layout of matrices in shared memory: rows of 128 bytes, in which the 16-byte chunks of row r
// are permuted by XOR with r % 8. A column of chunks then spreads over all banks. TMA and wgmma
// know this as the 128-byte swizzle.
#pragma once

#include "core/base.cuh"

namespace attnjit::kernel {

// In the 64- and 32-byte swizzles, the rows that share 128 bytes count as one.
template <int kRowBytes = kSwizzleBytes>
DEVICE u32 swizzled(u32 row, u32 chunk) {
  return row * kRowBytes + (chunk ^ row % 8 / (kSwizzleBytes / kRowBytes)) * 16;
}

}  // namespace attnjit::kernel
