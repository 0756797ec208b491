// The fused backward's shared memory: rings of all keys and values, of blocks of queries, of their
// terms and of the scores' gradients; an epilogue buffer for each consumer warp; and the barriers.
#pragma once

#include "abi/helper_arguments.h"
#include "hopper/storage.cuh"

namespace attnjit::kernel::hopper {

// Groups of 64 keys alternate between the two consumer warpgroups.
template <class Config>
struct AllKeys {
  static constexpr int kGroups = round_up(Config::kShortKeys, sm90::kGroupRows) / sm90::kGroupRows;
  static constexpr int kBytes = kGroups * ResidentRows<Config>::kBytes;

  u32 address;

  DEVICE ResidentRows<Config> group(int index) const {
    return {address + index * ResidentRows<Config>::kBytes};
  }

  DEVICE void load(u32 barrier, const MainloopArguments& mainloop, const Place& place) const {
    NO_UNROLL for (int i = 0; i < kGroups; ++i) {
      group(i).load(barrier, mainloop,
                    {source_of(mainloop.call, place, true, i * sm90::kGroupRows)});
    }
  }
};

template <class Config>
struct QueryBlock {
  using Q = sm90::SharedTile<Config::kBlockN, Config::kHeadSize>;
  using Output = sm90::SharedTile<Config::kBlockN, Config::kValueSize>;
  static constexpr int kBytes = Q::kBytes + 2 * Output::kBytes;

  u32 address;

  DEVICE Q q() const { return {address}; }
  DEVICE Output grad_out() const { return {address + Q::kBytes}; }
  DEVICE Output out() const { return {address + Q::kBytes + Output::kBytes}; }

  DEVICE void load(u32 barrier, const FusedGradientArguments& args, const Place& place) const {
    const MainloopArguments& mainloop = args.keys.mainloop;
    const sm90::BoxSource<false> from{source_of(mainloop.call, place, false, place.column)};
    q().load(barrier, mainloop.streamed_qk, from);
    grad_out().load(barrier, mainloop.streamed_vo, from);
    out().load(barrier, args.out, from);
  }
};

template <class Config>
struct FusedStorage {
  static constexpr int kWarps = 2 * sm90::kGroupWarps;
  static constexpr int kTermsWarps = Config::kBlockN / kWarpSize;

  using KeyRing = sm90::Ring<AllKeys<Config>, Config::kTileStages>;
  using QueryRing = sm90::Ring<QueryBlock<Config>, Config::kStages>;
  using GradientRing =
      sm90::Ring<sm90::SharedTile<AllKeys<Config>::kGroups * sm90::kGroupRows, Config::kBlockN>, 1>;
  // A stage of these is free when that of the queries is, so nobody releases them.
  using TermsRing = sm90::Ring<TermsTile<Config::kBlockN>, Config::kStages>;

  static constexpr int kQueries = KeyRing::kTileBytes;
  static constexpr int kGradients = kQueries + QueryRing::kTileBytes;
  static constexpr int kBuffers = kGradients + GradientRing::kTileBytes;
  static constexpr int kTerms =
      kBuffers + (Config::kOutputPatches ? kWarps * EpilogueBuffer::kBytes : 0);
  static constexpr int kKeyBarriers = kTerms + TermsRing::kTileBytes;
  static constexpr int kQueryBarriers = kKeyBarriers + KeyRing::kBarrierBytes;
  static constexpr int kGradientBarriers = kQueryBarriers + QueryRing::kBarrierBytes;
  static constexpr int kTermsBarriers = kGradientBarriers + GradientRing::kBarrierBytes;
  static_assert(kTermsBarriers + TermsRing::kBarrierBytes == Config::kSharedBytes,
                "the generator sizes the launch from its own count");

  u32 base;

  DEVICE KeyRing keys() const { return {base, base + kKeyBarriers}; }
  DEVICE QueryRing queries() const { return {base + kQueries, base + kQueryBarriers}; }
  DEVICE GradientRing gradients() const { return {base + kGradients, base + kGradientBarriers}; }
  DEVICE TermsRing terms() const { return {base + kTerms, base + kTermsBarriers}; }
  DEVICE EpilogueBuffer epilogue_buffer(int warp) const {
    return EpilogueBuffer(base + kBuffers + warp * EpilogueBuffer::kBytes);
  }

  DEVICE void initialise() const {
    keys().initialise(kWarps);
    queries().initialise(kWarps);
    gradients().initialise(sm90::kGroupWarps, kWarps);
    terms().initialise(kWarps, kTermsWarps);
    ptx::fence_async_proxy();
  }
};

}  // namespace attnjit::kernel::hopper
