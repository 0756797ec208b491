// What lies in the wide loops' shared memory. wide_layout.h says where.
#pragma once

#include "hopper/storage.cuh"
#include "hopper/wide_layout.h"

namespace attnjit::kernel::hopper {

// A warp's registers on their way to a warp that holds the same scores. Each lane has chunks of its
// own, and the lanes' lie side by side.
struct PassedStrip {
  static constexpr int kBytes = 0;  // TMA writes none

  u32 address;

  template <class Value>
  DEVICE void write(const Value& value, int first_chunk = 0) const {
    u32 chunks[kChunksIn<Value>][4] = {};
    memcpy(chunks, &value, sizeof(Value));
    UNROLL for (int i = 0; i < kChunksIn<Value>; ++i) {
      ptx::store_shared(own_chunk(first_chunk + i), chunks[i]);
    }
  }

  template <class Value>
  DEVICE void read(Value& value, int first_chunk = 0) const {
    u32 chunks[kChunksIn<Value>][4];
    UNROLL for (int i = 0; i < kChunksIn<Value>; ++i) {
      ptx::load_shared(chunks[i], own_chunk(first_chunk + i));
    }
    memcpy(&value, chunks, sizeof(Value));
  }

 private:
  template <class Value>
  static constexpr int kChunksIn = round_up(sizeof(Value), kChunkBytes) / kChunkBytes;

  DEVICE u32 own_chunk(int i) const { return address + (i * kWarpSize + lane()) * kChunkBytes; }
};

template <class Config>
struct WideStorage {
  static constexpr WideSizes kSizes{.head_size = Config::kHeadSize,
                                    .value_size = Config::kValueSize,
                                    .block_n = Config::kBlockN,
                                    .qk_stages = Config::kStages,
                                    .vo_stages = Config::kVoStages,
                                    .held_qk = Config::kHeldQk,
                                    .held_vo = Config::kHeldVo,
                                    .key_rows = Config::kKeyRows,
                                    .score_gradient = Config::kScoreGradient,
                                    .sums_both = Config::kQkGradient && Config::kVoGradient,
                                    .epilogue_buffers = Config::kEpilogueBuffers};
  static constexpr WideLayout kLayout = wide_layout_of(kSizes);
  static_assert(kLayout.bytes == Config::kSharedBytes, "the launch must have the same layout");

  // Of Q and K, or of dO and V. A tile's held columns come first in the stream.
  template <bool kIsQk>
  struct Matrices {
    static constexpr int kColumns = kIsQk ? Config::kHeadSize : Config::kValueSize;
    static constexpr int kResident = kIsQk || Config::kScoreGradient ? kColumns : 0;
    static constexpr int kHeld = kIsQk ? kSizes.held_qk : kSizes.held_vo;
    using Held = sm90::SharedTile<sm90::kGroupRows, kHeld>;
    using Rest = sm90::SharedTile<sm90::kGroupRows, kResident - kHeld>;
    using Block = sm90::SharedTile<Config::kBlockN, kColumns>;
    using Stream = sm90::Ring<Block, kIsQk ? kLayout.qk : kLayout.vo>;
    using RestRing = sm90::Ring<Rest, kIsQk ? kLayout.resident_qk : kLayout.resident_vo>;
  };

  using SlopeRing = sm90::Ring<PassedStrip, kLayout.slopes>;
  using FactorRing = sm90::Ring<PassedStrip, kLayout.factors>;
  using TermsRing = sm90::Ring<TermsTile<Config::kBlockN>, kLayout.terms>;
  using TileQueue = sm90::Ring<QueuedTile<Config>, kLayout.queue>;

  u32 base;

  template <bool kIsQk>
  DEVICE auto stream() const {
    return typename Matrices<kIsQk>::Stream(base);
  }
  template <bool kIsQk>
  DEVICE auto rest() const {
    return typename Matrices<kIsQk>::RestRing(base);
  }
  DEVICE SlopeRing slopes(int strip) const { return SlopeRing(base, strip); }
  DEVICE FactorRing factors(int strip) const { return FactorRing(base, strip); }
  DEVICE TermsRing terms() const { return TermsRing(base); }
  DEVICE TileQueue queue() const { return TileQueue(base); }
  DEVICE NearEnd near_end() const { return NearEnd(base + kLayout.near_end); }

  DEVICE EpilogueBuffer epilogue_buffer(int warp) const {
    return EpilogueBuffer(base + kLayout.epilogue_buffers + warp * EpilogueBuffer::kBytes);
  }

  DEVICE void initialise() const {
    const auto readers = [](bool are_both) { return (are_both ? 2 : 1) * sm90::kGroupWarps; };
    stream<true>().initialise(readers(Config::kQkGradient));
    stream<false>().initialise(readers(Config::kVoGradient || !Config::kQkGradient));
    rest<true>().initialise(sm90::kGroupWarps);
    rest<false>().initialise(sm90::kGroupWarps);
    UNROLL for (int strip = 0; strip < sm90::kGroupWarps; ++strip) {
      slopes(strip).initialise(1);
      factors(strip).initialise(1);
    }
    terms().initialise(readers(Config::kScoreGradient));
    queue().initialise(readers(true) + 3);  // with the three loaders
    near_end().initialise();
    ptx::fence_async_proxy();
  }
};

}  // namespace attnjit::kernel::hopper
