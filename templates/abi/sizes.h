// What every layout of shared memory is built from. Like each folder's layout.h, this is read by
// the generator, to fit a schedule, and by the kernel, for its addresses. So it uses built-in types
// only.
#pragma once

namespace attnjit::kernel {

constexpr int kWarpSize = 32;
constexpr int kChunkBytes = 16;     // the most that one lane moves at a time
constexpr int kStripRows = 16;      // that a warp multiplies at a time: the M of mma.m16n8k16
constexpr int kStepDepth = 16;      // the columns of A that one tensor-core step consumes
constexpr int kSwizzleBytes = 128;  // of a row in core/swizzle.cuh

constexpr int kEpilogueBufferBytes = kStripRows * kSwizzleBytes;  // of one warp

constexpr int round_up(int count, int step) { return (count + step - 1) / step * step; }

// Lays out regions one after the other, with no padding.
struct Packer {
  int bytes = 0;

  // Returns the region's offset.
  constexpr int place(int size) {
    bytes += size;
    return bytes - size;
  }
};

}  // namespace attnjit::kernel
