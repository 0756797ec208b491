// A counting sort of tiles in shared memory, by a block that has a thread for each bin. It goes
// through the tiles twice: to count them, and then to place them.
#pragma once

#include "abi/helper_arguments.h"
#include "core/fragment.cuh"
#include "ptx/memory.cuh"

namespace attnjit::kernel {

struct TileBins {
  u32 counts[kListThreads];
  u32 octaves[kListThreads / kWarpSize];  // the sums of 32 counts each

  DEVICE void clear() { counts[threadIdx.x] = octaves[threadIdx.x / kWarpSize] = 0; }

  // While placing, returns the tile's position.
  DEVICE u32 add(u32 bin, bool is_counting) {
    if (is_counting) ptx::add_shared(&octaves[bin / kWarpSize], 1);
    return ptx::add_shared(&counts[bin], 1);
  }

  // These two are for whole warps, once all tiles are counted.
  DEVICE u32 total() const {
    return __shfl_sync(kAllLanes, running_sum(octaves[lane()]), kWarpSize - 1);
  }

  // Replaces each bin's count by the position of its first tile, and returns this thread's.
  DEVICE u32 start_placing() {
    const u32 octave = octaves[lane()];
    const u32 own = counts[threadIdx.x];
    const u32 before =
        running_sum(own) - own +
        __shfl_sync(kAllLanes, running_sum(octave) - octave, threadIdx.x / kWarpSize);
    counts[threadIdx.x] = before;
    __syncthreads();  // each bin holds its first position
    return before;
  }

 private:
  // Over the lanes up to this one.
  DEVICE static u32 running_sum(u32 count) {
    UNROLL for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const u32 earlier = __shfl_sync(kAllLanes, count, lane() - distance);
      if (lane() >= distance) count += earlier;
    }
    return count;
  }
};

}  // namespace attnjit::kernel
