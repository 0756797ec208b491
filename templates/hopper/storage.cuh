// A kernel's shared memory: rings of the streamed matrices, of the bias and of the queries' terms,
// a ring of resident rows for each consumer warpgroup, an epilogue buffer for each of their warps,
// and the rings' barriers. What a kernel does not use takes no room.
#pragma once

#include "epilogue/store.cuh"
#include "sm90/ring.cuh"
#include "sm90/tile.cuh"

namespace attnjit::kernel::hopper {

// A warpgroup's rows of the resident matrices.
template <class Config>
struct ResidentRows {
  using Qk = sm90::SharedTile<sm90::kGroupRows, Config::kHeadSize>;
  using Vo = sm90::SharedTile<sm90::kGroupRows, Config::kScoreGradient ? Config::kValueSize : 0>;
  static constexpr int kBytes = Qk::kBytes + Vo::kBytes;

  u32 address;

  DEVICE Qk qk() const { return {address}; }
  DEVICE Vo vo() const { return {address + Qk::kBytes}; }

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

template <int kRows>
struct TermsTile {
  static constexpr int kBytes = kRows * sizeof(RowTerms);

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
      block.read(pairs, warp * kWarpRows, step);
    }
  }
};

template <class Config>
struct Storage {
  static constexpr int kGroups = Config::kBlockM / sm90::kGroupRows;
  static constexpr int kWarps = kGroups * sm90::kGroupWarps;

  using QkRing = sm90::Ring<sm90::SharedTile<Config::kBlockN, Config::kHeadSize>, Config::kStages>;
  using VoRing = sm90::Ring<sm90::SharedTile<Config::kBlockN, Config::kValueSize>, Config::kStages>;
  using BiasRing = sm90::Ring<BiasBlock<Config>, Config::kStagedBias ? Config::kBiasStages : 0>;
  using ResidentRing = sm90::Ring<ResidentRows<Config>, Config::kTileStages>;
  using TermsRing = sm90::Ring<TermsTile<Config::kBlockN>, Config::kKeyRows ? Config::kStages : 0>;

  // In order of alignment.
  static constexpr int kVo = QkRing::kTileBytes;
  static constexpr int kBias = kVo + VoRing::kTileBytes;
  static constexpr int kResident = kBias + BiasRing::kTileBytes;
  static constexpr int kBuffers = kResident + kGroups * ResidentRing::kTileBytes;
  static constexpr int kTerms =
      kBuffers + (Config::kOutputPatches ? kWarps * EpilogueBuffer::kBytes : 0);
  static constexpr int kQkBarriers = kTerms + TermsRing::kTileBytes;
  static constexpr int kVoBarriers = kQkBarriers + QkRing::kBarrierBytes;
  static constexpr int kBiasBarriers = kVoBarriers + VoRing::kBarrierBytes;
  static constexpr int kTermsBarriers = kBiasBarriers + BiasRing::kBarrierBytes;
  static constexpr int kResidentBarriers = kTermsBarriers + TermsRing::kBarrierBytes;
  static_assert(kResidentBarriers + kGroups * ResidentRing::kBarrierBytes == Config::kSharedBytes,
                "the generator sizes the launch from its own count");

  u32 base;

  DEVICE QkRing qk() const { return {base, base + kQkBarriers}; }
  DEVICE VoRing vo() const { return {base + kVo, base + kVoBarriers}; }
  DEVICE BiasRing bias() const { return {base + kBias, base + kBiasBarriers}; }
  DEVICE TermsRing terms() const { return {base + kTerms, base + kTermsBarriers}; }

  DEVICE ResidentRing resident(int group) const {
    return {base + kResident + group * ResidentRing::kTileBytes,
            base + kResidentBarriers + group * ResidentRing::kBarrierBytes};
  }

  DEVICE EpilogueBuffer epilogue_buffer(int warp) const {
    return EpilogueBuffer(base + kBuffers + warp * EpilogueBuffer::kBytes);
  }

  DEVICE void initialise() const {
    qk().initialise(kWarps);
    vo().initialise(kWarps);
    bias().initialise(kWarps);
    terms().initialise(kWarps);
    UNROLL for (int group = 0; group < kGroups; ++group) resident(group).initialise(
        sm90::kGroupWarps);
    ptx::fence_async_proxy();
  }
};

}  // namespace attnjit::kernel::hopper
