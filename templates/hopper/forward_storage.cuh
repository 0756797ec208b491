// The forward kernel's shared memory: a ring of keys, a ring of values, a ring of queries for
// each consumer warpgroup, an output patch for each of their warps, and the rings' barriers.
#pragma once

#include "hopper/ring.cuh"
#include "hopper/tile.cuh"
#include "output.cuh"

namespace attnjit::kernel::hopper {

template <class Config>
struct ForwardStorage {
  static constexpr int kGroups = Config::kBlockM / kGroupRows;

  using Queries = SharedTile<kGroupRows, Config::kHeadSize>;
  using QueryRing = Ring<Queries, Config::kQueryStages>;
  using KeyRing = Ring<SharedTile<Config::kBlockN, Config::kHeadSize>, Config::kStages>;
  using ValueRing = Ring<SharedTile<Config::kBlockN, Config::kValueSize>, Config::kStages>;

  static constexpr int kQueryTiles = KeyRing::kTileBytes + ValueRing::kTileBytes;
  static constexpr int kPatches = kQueryTiles + kGroups * QueryRing::kTileBytes;
  static constexpr int kBarriers = kPatches + kGroups * kGroupWarps * OutputPatch::kBytes;
  static constexpr int kQueryBarriers =
      kBarriers + KeyRing::kBarrierBytes + ValueRing::kBarrierBytes;
  static_assert(kQueryBarriers + kGroups * QueryRing::kBarrierBytes == Config::kSharedBytes,
                "the generator sizes the launch from its own count");

  u32 base;

  DEVICE KeyRing keys() const { return {base, base + kBarriers}; }

  DEVICE ValueRing values() const {
    return {base + KeyRing::kTileBytes, base + kBarriers + KeyRing::kBarrierBytes};
  }

  DEVICE QueryRing queries(int group) const {
    return {base + kQueryTiles + group * QueryRing::kTileBytes,
            base + kQueryBarriers + group * QueryRing::kBarrierBytes};
  }

  DEVICE OutputPatch patch(int warp) const {
    return OutputPatch(base + kPatches + warp * OutputPatch::kBytes);
  }

  DEVICE void initialise() const {
    keys().initialise(kGroups * kGroupWarps);
    values().initialise(kGroups * kGroupWarps);
    UNROLL for (int group = 0; group < kGroups; ++group) queries(group).initialise(kGroupWarps);
    ptx::fence_async_proxy();
  }
};

}  // namespace attnjit::kernel::hopper
