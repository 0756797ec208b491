// What lies in a kernel's shared memory, and how TMA fills it. layout.h says where.
#pragma once

#include "epilogue/store.cuh"
#include "hopper/layout.h"
#include "hopper/tile_queue.cuh"
#include "indexing/slabs.cuh"
#include "sm90/ring.cuh"
#include "sm90/tile.cuh"

namespace attnjit::kernel::hopper {

// A warpgroup's rows of the resident matrices.
template <class Config>
struct ResidentRows {
  static constexpr int kVoColumns = Config::kScoreGradient ? Config::kValueSize : 0;
  using Qk = sm90::SharedTile<sm90::kGroupRows, kHalvesInHead<Config>>;
  using Vo = sm90::SharedTile<sm90::kGroupRows, kVoColumns>;
  static constexpr ResidentLayout kLayout = resident_layout(kHalvesInHead<Config>, kVoColumns);
  static constexpr int kBytes = kLayout.bytes;

  u32 address;

  DEVICE Qk qk() const { return {address}; }
  DEVICE Vo vo() const { return {address + kLayout.vo}; }

  DEVICE void load(u32 barrier, const MainloopArguments& mainloop,
                   const sm90::BoxSource<Config::kRagged>& from) const {
    // Under a band, a head's tiles reach a block at different times, so L2 must keep it for longer.
    if constexpr (Config::kBoundedRight && !Config::kRagged && !Config::kSparse) {
      qk().load_once(barrier, mainloop.resident_qk, from);
      vo().load_once(barrier, mainloop.resident_vo, from);
    } else {
      qk().load(barrier, mainloop.resident_qk, from);
      vo().load(barrier, mainloop.resident_vo, from);
    }
  }
};

// A block's two slabs, for 8-bit products.
template <class Config>
struct Slabs {
  using Keys = sm90::SharedTile<kSlabKeys, kHalvesInHead<Config>>;
  using Values = sm90::SharedTile<kValueSlabRows<Config>, kSlabKeys / 2>;
  static constexpr int kBytes = Keys::kBytes + Values::kBytes;

  u32 address;

  DEVICE Keys keys() const { return {address}; }
  DEVICE Values values() const { return {address + Keys::kBytes}; }

  DEVICE void load(u32 barrier, const MainloopArguments& mainloop, const Place& place) const {
    keys().load(barrier, mainloop.streamed_qk,
                sm90::BoxSource<false>{slab_of(mainloop.call, place, kSlabKeys)});
    constexpr int kBoxRows = slab_box_rows(kValueSlabRows<Config>);
    sm90::BoxSource<false> from{slab_of(mainloop.call, place, kValueSlabRows<Config>)};
    UNROLL for (int row = 0; row < kValueSlabRows<Config>; row += kBoxRows, from.row += kBoxRows) {
      values().load_box(barrier, mainloop.streamed_vo, from, row, kBoxRows);
    }
  }
};

template <int kRows>
struct TermsTile {
  static constexpr int kBytes = terms_bytes(kRows);

  u32 address;

  template <class From>
  DEVICE void load(u32 barrier, const MappedTensor& tensor, const From& from) const {
    const auto [row, inner, outer] = from.corner_in(tensor, kRows);
    ptx::tma_load(address, barrier, tensor.map, 0, row, inner, outer);
  }
};

// The bias of a tile and a block. Its rows are queries, whichever side is resident.
template <class Config>
using BiasBlock = sm90::SharedTile<Config::kKeyRows ? Config::kBlockN : Config::kBlockM,
                                   Config::kKeyRows ? Config::kBlockM : Config::kBlockN>;

// A warp's part of it, in the order of its scores.
template <class Config>
struct StagedBias {
  BiasBlock<Config> block;
  int warp;

  DEVICE void read(u32 (&pairs)[4], int step) const {
    if (Config::kKeyRows) {
      block.read_transposed(pairs, step * kStepDepth, warp);
    } else {
      block.read(pairs, warp * kStripRows, step);
    }
  }
};

template <class Config>
struct Storage {
  static constexpr Layout kLayout =
      layout_of({.head_size = kHalvesInHead<Config>,
                 .value_size = Config::kValueSize,
                 .value_slab_rows = Config::kEightBit ? kValueSlabRows<Config> : 0,
                 .block_m = Config::kBlockM,
                 .block_n = Config::kBlockN,
                 .stages = Config::kStages,
                 .tile_stages = Config::kTileStages,
                 .bias_stages = Config::kStagedBias ? Config::kBiasStages : 0,
                 .key_rows = Config::kKeyRows,
                 .score_gradient = Config::kScoreGradient,
                 .epilogue_buffers = Config::kEpilogueBuffers});
  static_assert(kLayout.bytes == Config::kSharedBytes, "the launch must have the same layout");
  static constexpr int kGroups = kLayout.resident.rings;
  static constexpr int kWarps = kGroups * sm90::kGroupWarps;

  using QkRing = sm90::Ring<sm90::SharedTile<Config::kBlockN, kHalvesInHead<Config>>, kLayout.qk>;
  using VoRing = sm90::Ring<sm90::SharedTile<Config::kBlockN, Config::kValueSize>, kLayout.vo>;
  using SlabRing = sm90::Ring<Slabs<Config>, kLayout.qk>;  // in place of those two
  using BiasRing = sm90::Ring<BiasBlock<Config>, kLayout.bias>;
  using ResidentRing = sm90::Ring<ResidentRows<Config>, kLayout.resident>;
  using TermsRing = sm90::Ring<TermsTile<Config::kBlockN>, kLayout.terms>;
  using TileQueue = sm90::Ring<QueuedTile<Config>, kLayout.queue>;

  u32 base;

  DEVICE auto qk() const {
    if constexpr (Config::kEightBit)
      return SlabRing(base);
    else
      return QkRing(base);
  }
  DEVICE VoRing vo() const { return VoRing(base); }
  DEVICE BiasRing bias() const { return BiasRing(base); }
  DEVICE TermsRing terms() const { return TermsRing(base); }
  DEVICE ResidentRing resident(int group) const { return ResidentRing(base, group); }
  DEVICE TileQueue queue() const { return TileQueue(base); }
  DEVICE NearEnd near_end() const { return NearEnd(base + kLayout.near_end); }

  DEVICE EpilogueBuffer epilogue_buffer(int warp) const {
    return EpilogueBuffer(base + kLayout.epilogue_buffers + warp * EpilogueBuffer::kBytes);
  }

  DEVICE void initialise() const {
    qk().initialise(kWarps);
    vo().initialise(kWarps);
    bias().initialise(kWarps);
    terms().initialise(kWarps);
    queue().initialise(kWarps + 2 + kGroups);  // with the loaders of the blocks and of the tiles
    near_end().initialise();
    UNROLL for (int group = 0; group < kGroups; ++group) resident(group).initialise(
        sm90::kGroupWarps);
    ptx::fence_async_proxy();
  }
};

}  // namespace attnjit::kernel::hopper
