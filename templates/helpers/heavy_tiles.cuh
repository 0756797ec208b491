// Scheduled with the rest, a few very long tiles, such as those of global tokens, would come on top
// of a full share of the others. They get blocks of their own instead, if that ends sooner.
#pragma once

#include "abi/helper_arguments.h"
#include "helpers/rows.cuh"

namespace attnjit::kernel {

// Bins go down from this much work, with 32 of them for each halving.
constexpr float kMostWork = 0x1p30f;

DEVICE u32 bin_of(float work) {
  return (__float_as_uint(kMostWork) - __float_as_uint(ptx::clamp(work, 1, kMostWork))) >> 18;
}

DEVICE float work_in(u32 bin) { return __uint_as_float(__float_as_uint(kMostWork) - (bin << 18)); }

// How many of each list's tiles are heavy, and how many blocks they get.
struct HeavyTiles {
  u32 tiles = 0;
  u32 blocks = 0;
};

DEVICE GridPartitions partitions_of(HeavyTiles heavy, u32 tiles, u32 blocks) {
  return {{divisor_of(heavy.tiles), 0, 0, heavy.blocks},
          {divisor_of(tiles - heavy.tiles), heavy.tiles, heavy.blocks, blocks - heavy.blocks}};
}

// For a whole block, whose threads each have a bin with so many tiles.
DEVICE HeavyTiles choose_heavy_tiles(u32 own_tiles, u32 tiles, u32 planes, u32 blocks) {
  constexpr float kHeavyOverMean = 4;
  __shared__ float sums[3][kWarpSize];
  const auto block_sum = [&](int which, float own) {
    own = warp_sum(own);
    if (lane() == 0) sums[which][threadIdx.x / kWarpSize] = own;
    __syncthreads();  // every warp's sum is there
    return warp_sum(sums[which][lane()]);
  };
  const float each = work_in(threadIdx.x);
  const float work = block_sum(0, each * float(own_tiles));
  const float own_heavy = each * float(tiles) > kHeavyOverMean * work ? float(own_tiles) : 0;
  const float heavy_tiles = block_sum(1, own_heavy);
  if (heavy_tiles == 0 || blocks < 2) return {};
  const float heavy_work = block_sum(2, each * own_heavy);

  const float heavy_count = heavy_tiles * float(planes);
  const float usual_work = (work - heavy_work) * float(planes);
  const auto heavy_time = [&](float heavy_blocks) {
    return ceilf(heavy_count / heavy_blocks) * heavy_work / heavy_tiles;
  };
  const auto time = [&](float heavy_blocks) {
    return fmaxf(heavy_time(heavy_blocks), usual_work / (float(blocks) - heavy_blocks));
  };
  // The best count of blocks is just enough for the rounds that a proportional count takes, or for
  // one round fewer.
  const float rounds = ceilf(heavy_count / (float(blocks) * heavy_work / work));
  const auto blocks_for = [&](float count) {
    return fminf(ceilf(heavy_count / fmaxf(count, 1)), float(blocks - 1));
  };
  const float heavy_blocks =
      blocks_for(time(blocks_for(rounds)) <= time(blocks_for(rounds - 1)) ? rounds : rounds - 1);
  if (time(heavy_blocks) >= heavy_time(float(blocks)) + usual_work / float(blocks)) return {};
  return {u32(heavy_tiles), u32(heavy_blocks)};
}

}  // namespace attnjit::kernel
