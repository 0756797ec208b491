// The layout of shared memory: a ring of resident tiles, a ring of blocks with their bias, and for
// the bias's gradient a chunk of the bias that stays while the slices pass.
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
  static constexpr bool kOfKeys = kIsResident == Config::kKeyRows;
  static constexpr int kRows = kIsResident ? Config::kBlockM : Config::kBlockN;
  static constexpr bool kIsWhole = kOfKeys || Config::kScoreGradient;  // or else Q alone
  static constexpr bool kHasBias = !kIsResident && !Config::kSumsBias;
  static constexpr int kWriters = kIsWhole ? 2 : 1;  // TMA, and a warp for the extras

  using Qk = SliceTiles<Config::kEntries, kRows, Config::kHeadSize>;
  using Vo = SliceTiles<Config::kEntries, kRows, kIsWhole ? Config::kValueSize : 0>;
  using Bias = BiasTile<Config, kRows>;
  using Extras = typename ExtrasOf<Config, kRows, kOfKeys>::Type;

  static constexpr int kCopiedBytes = Qk::kBytes + Vo::kBytes + (kHasBias ? Bias::kBytes : 0);
  static constexpr int kBytes = round_up(kCopiedBytes + (kIsWhole ? Extras::kBytes : 0), 1024);

  u32 address;

  DEVICE Qk qk() const { return {address}; }
  DEVICE Vo vo() const { return {address + Qk::kBytes}; }
  DEVICE Bias bias() const { return {vo().address + Vo::kBytes}; }
  DEVICE Extras extras() const { return {address + kCopiedBytes}; }

  DEVICE void load(u32 barrier, const MainloopArguments& mainloop, const WorkItem& item,
                   int row) const {
    qk().load(barrier, kIsResident ? mainloop.resident_qk : mainloop.streamed_qk, item, row);
    if (kHasBias) bias().load(barrier, mainloop, item, row);
    vo().load(barrier, kIsResident ? mainloop.resident_vo : mainloop.streamed_vo, item, row);
  }
};

template <class Config>
using Resident = Stage<Config, true>;
template <class Config>
using Block = Stage<Config, false>;

template <class Config>
struct Storage {
  static constexpr int kWarps =
      Config::kBlockM / kWarpRows * Config::kEntries / Config::kWarpEntries;

  using TileRing = sm90::Ring<Resident<Config>, Config::kTileStages>;
  using BlockRing = sm90::Ring<Block<Config>, Config::kStages>;
  using ChunkRing = sm90::Ring<BiasTile<Config, kChunkKeys>, Config::kSumsBias ? 1 : 0>;
  static constexpr int kDeltaRows =
      Config::kShortCut && Config::kScoreGradient && !Config::kKeyRows ? Config::kStepN : 0;
  using DeltaRows = FactorRows<1, kDeltaRows>;
  // A step's rows of ones, as wide as those of the values.
  static constexpr int kOnesBytes = Config::kShortCut && !Config::kScoreGradient
                                        ? kStepDepth * narrow_row_bytes(Config::kValueSize)
                                        : 0;

  static constexpr int kMostTileStages = 4;
  static constexpr int kBlocks = TileRing::kTileBytes;
  static constexpr int kChunk = kBlocks + BlockRing::kTileBytes;
  static constexpr int kDeltaRowsAt = kChunk + ChunkRing::kTileBytes;
  static constexpr int kOnes = kDeltaRowsAt + DeltaRows::kBytes;
  static constexpr int kBuffers = kOnes + kOnesBytes;
  static constexpr int kFlags =
      kBuffers + (Config::kOutputPatches ? kWarps * EpilogueBuffer::kBytes : 0);
  static constexpr int kTileBarriers = kFlags + 4 * (kWarpSize + kMostTileStages);
  static constexpr int kBlockBarriers = kTileBarriers + TileRing::kBarrierBytes;
  static constexpr int kChunkBarriers = kBlockBarriers + BlockRing::kBarrierBytes;
  static_assert(kChunkBarriers + ChunkRing::kBarrierBytes == Config::kSharedBytes,
                "the generator sizes the launch from its own count");

  u32 base;

  DEVICE TileRing tiles() const { return {base, base + kTileBarriers}; }
  DEVICE BlockRing blocks() const { return {base + kBlocks, base + kBlockBarriers}; }
  DEVICE ChunkRing chunk() const { return {base + kChunk, base + kChunkBarriers}; }

  DEVICE DeltaRows delta_rows() const { return {{base + kDeltaRowsAt}}; }

  DEVICE u32 ones() const { return base + kOnes; }

  // By a whole warp.
  DEVICE void write_ones() const {
    constexpr u32 kPair = kHighOne | kLowOne;
    UNROLL for (int at = 0; at < kOnesBytes; at += kWarpSize * kChunkBytes) {
      ptx::store_shared(ones() + at + lane() * kChunkBytes, {kPair, kPair, kPair, kPair});
    }
  }

  DEVICE EpilogueBuffer epilogue_buffer(int warp) const {
    return EpilogueBuffer(base + kBuffers + warp * EpilogueBuffer::kBytes);
  }

  // Set if the block must redo its work item of this number. Numbers that are 32 apart share a
  // flag.
  DEVICE u32 redo_flag(u32 number) const { return base + kFlags + number % kWarpSize * 4; }

  // Set if the tile's terms suit the short cut.
  DEVICE u32 suits_flag(const Resident<Config>& tile) const {
    return base + kFlags + (kWarpSize + (tile.address - base) / tile.kBytes) * 4;
  }

  DEVICE void initialise() const {
    tiles().initialise(kWarps, Resident<Config>::kWriters);
    blocks().initialise(kWarps, Block<Config>::kWriters);
    chunk().initialise(kWarps);
    UNROLL for (int i = 0; i < kWarpSize && Config::kShortCut; i += 4) {
      ptx::store_shared(redo_flag(i), {0, 0, 0, 0});
    }
    ptx::fence_async_proxy();
  }
};

}  // namespace attnjit::kernel::pair
