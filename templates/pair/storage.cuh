// What lies in a kernel's shared memory, and how TMA fills it. layout.h says where.
#pragma once

#include "epilogue/store.cuh"
#include "pair/key_addends.cuh"
#include "pair/query_terms.cuh"
#include "sm90/ring.cuh"

namespace attnjit::kernel::pair {

template <class Config, int kRows, bool kOfKeys>
struct ExtrasOf {
  using Type = KeyAddends<Config, kRows>;
};

template <class Config, int kRows>
struct ExtrasOf<Config, kRows, false> {
  using Type = QueryTerms<Config, kRows>;
};

// Some rows of one side in each slice: Q, dO and terms, or K, V and addends.
template <class Config, bool kIsResident>
struct Stage {
  static constexpr StageLayout kLayout = stage_layout(sizes_of<Config>(), kIsResident);
  static constexpr int kBytes = kLayout.extras;              // that TMA writes
  static constexpr int kWriters = kLayout.is_whole ? 2 : 1;  // TMA, and a warp for the extras

  using Qk = SliceTiles<Config::kSlices, kLayout.rows, Config::kHeadSize>;
  using Vo = SliceTiles<Config::kSlices, kLayout.rows, kLayout.is_whole ? Config::kValueSize : 0>;
  using Bias = BiasTile<Config, kLayout.rows>;
  using Extras = typename ExtrasOf<Config, kLayout.rows, kLayout.of_keys>::Type;

  u32 address;

  DEVICE Qk qk() const { return {address}; }
  DEVICE Vo vo() const { return {address + kLayout.vo}; }
  DEVICE Bias bias() const { return {address + kLayout.bias}; }
  DEVICE Extras extras() const { return {address + kLayout.extras}; }

  DEVICE void load(u32 barrier, const MainloopArguments& mainloop, const WorkItem& item,
                   int row) const {
    qk().load(barrier, kIsResident ? mainloop.resident_qk : mainloop.streamed_qk, item, row);
    if (kLayout.has_bias) bias().load(barrier, mainloop, item, row);
    vo().load(barrier, kIsResident ? mainloop.resident_vo : mainloop.streamed_vo, item, row);
  }
};

template <class Config>
using Resident = Stage<Config, true>;
template <class Config>
using Block = Stage<Config, false>;

template <class Config>
struct Storage {
  static constexpr Layout kLayout = layout_of(sizes_of<Config>());
  static_assert(kLayout.bytes == Config::kSharedBytes, "the launch must have the same layout");
  static constexpr int kWarps = consumer_warps(sizes_of<Config>());
  static constexpr int kDeltaRows = pair::delta_rows(sizes_of<Config>());
  static constexpr int kOnesBytes = ones_bytes(sizes_of<Config>());

  using TileRing = sm90::Ring<Resident<Config>, kLayout.tiles>;
  using BlockRing = sm90::Ring<Block<Config>, kLayout.blocks>;
  using ChunkRing = sm90::Ring<BiasTile<Config, kChunkKeys>, kLayout.chunk>;

  u32 base;

  DEVICE TileRing tiles() const { return TileRing(base); }
  DEVICE BlockRing blocks() const { return BlockRing(base); }
  DEVICE ChunkRing chunk() const { return ChunkRing(base); }

  DEVICE FactorRows<1, kDeltaRows> delta_rows() const { return {{base + kLayout.delta_rows}}; }

  DEVICE u32 ones() const { return base + kLayout.ones; }

  // By a whole warp.
  DEVICE void write_ones() const {
    constexpr u32 kPair = kHighOne | kLowOne;
    UNROLL for (int at = 0; at < kOnesBytes; at += kWarpSize * kChunkBytes) {
      ptx::store_shared(ones() + at + lane() * kChunkBytes, {kPair, kPair, kPair, kPair});
    }
  }

  DEVICE EpilogueBuffer epilogue_buffer(int warp) const {
    return EpilogueBuffer(base + kLayout.epilogue_buffers + warp * EpilogueBuffer::kBytes);
  }

  // Set if the block must redo its work item of this number. Numbers that are 32 apart share a
  // flag.
  DEVICE u32 redo_flag(u32 number) const {
    return base + kLayout.redo_flags + number % kRedoFlags * kFlagBytes;
  }

  // A bit for each slice whose keys are all masked, in the block's work item of this number.
  DEVICE u32 masked_slices(u32 number) const {
    return base + kLayout.masked_slices + number % kListedItems * kFlagBytes;
  }

  // The RowKind of a tile of queries, which is `other` unless it takes the short cut.
  DEVICE u32 kind_flag(const Resident<Config>& tile) const {
    return base + kLayout.kind_flags +
           (tile.address - (base + kLayout.tiles.first_tile)) / kLayout.tiles.stage_bytes *
               kFlagBytes;
  }

  DEVICE void initialise() const {
    tiles().initialise(kWarps, Resident<Config>::kWriters);
    blocks().initialise(kWarps, Block<Config>::kWriters);
    chunk().initialise(kWarps);
    UNROLL for (int i = 0; i < kRedoFlags && Config::kShortCut; i += 4) {
      ptx::store_shared(redo_flag(i), {0, 0, 0, 0});
    }
    ptx::fence_async_proxy();
  }
};

}  // namespace attnjit::kernel::pair
