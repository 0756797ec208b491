// What lies in the fused backward's shared memory, and how TMA fills it. layout.h says where.
#pragma once

#include "abi/helper_arguments.h"
#include "hopper/storage.cuh"

namespace attnjit::kernel::hopper {

// Groups of 64 keys alternate between the two consumer warpgroups.
template <class Config>
struct AllKeys {
  static constexpr int kGroups = key_groups(Config::kShortKeys);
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
  static constexpr QueryBlockLayout kLayout =
      query_block_layout(Config::kBlockN, Config::kHeadSize, Config::kValueSize);
  static constexpr int kBytes = kLayout.bytes;

  u32 address;

  DEVICE Q q() const { return {address}; }
  DEVICE Output grad_out() const { return {address + kLayout.grad_out}; }
  DEVICE Output out() const { return {address + kLayout.out}; }

  DEVICE void load(u32 barrier, const FusedGradientArguments& args, const Place& place) const {
    const MainloopArguments& mainloop = args.keys.mainloop;
    const sm90::BoxSource<false> from{source_of(mainloop.call, place, false, place.column)};
    q().load(barrier, mainloop.streamed_qk, from);
    grad_out().load(barrier, mainloop.streamed_vo, from);
    out().load(barrier, args.out, from);
  }
};

struct DrawnItem {
  static constexpr int kBytes = sizeof(u32);

  u32 address;
};

template <class Config>
struct FusedStorage {
  static constexpr FusedLayout kLayout =
      fused_layout_of({.head_size = Config::kHeadSize,
                       .value_size = Config::kValueSize,
                       .keys = Config::kShortKeys,
                       .block_n = Config::kBlockN,
                       .stages = Config::kStages,
                       .tile_stages = Config::kTileStages,
                       .epilogue_buffers = Config::kEpilogueBuffers});
  static_assert(kLayout.bytes == Config::kSharedBytes, "the launch must have the same layout");
  static constexpr int kTermsWarps = Config::kBlockN / kWarpSize;

  using Gradients = sm90::SharedTile<AllKeys<Config>::kGroups * sm90::kGroupRows, Config::kBlockN>;
  using KeyRing = sm90::Ring<AllKeys<Config>, kLayout.keys>;
  using QueryRing = sm90::Ring<QueryBlock<Config>, kLayout.queries>;
  using GradientRing = sm90::Ring<Gradients, kLayout.gradients>;
  // A stage of these is free when that of the queries is, so nobody releases them.
  using TermsRing = sm90::Ring<TermsTile<Config::kBlockN>, kLayout.terms>;
  using DrawnRing = sm90::Ring<DrawnItem, kLayout.drawn>;

  u32 base;

  DEVICE KeyRing keys() const { return KeyRing(base); }
  DEVICE QueryRing queries() const { return QueryRing(base); }
  DEVICE GradientRing gradients() const { return GradientRing(base); }
  DEVICE TermsRing terms() const { return TermsRing(base); }
  DEVICE DrawnRing drawn() const { return DrawnRing(base); }
  DEVICE EpilogueBuffer epilogue_buffer(int warp) const {
    return EpilogueBuffer(base + kLayout.epilogue_buffers + warp * EpilogueBuffer::kBytes);
  }

  DEVICE void initialise() const {
    keys().initialise(kFusedWarps);
    queries().initialise(kFusedWarps);
    gradients().initialise(sm90::kGroupWarps, kFusedWarps);
    terms().initialise(kFusedWarps, kTermsWarps);
    drawn().initialise(kFusedWarps + kTermsWarps + 2);  // with the loaders
    ptx::fence_async_proxy();
  }
};

}  // namespace attnjit::kernel::hopper
