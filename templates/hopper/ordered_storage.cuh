// What lies in the ordered backward's shared memory, and how TMA fills it. layout.h says where.
#pragma once

#include "hopper/producer.cuh"
#include "ptx/bulk.cuh"

namespace attnjit::kernel::hopper {

// A tile that no query sees visits one block, which may lie past the last.
template <class Config>
DEVICE u32 index_of(const OrderedBlocks& all, const Place& block) {
  return (block.sequence.batch * all.heads + block.head) * all.blocks +
         min(u32(block.column) / Config::kBlockN, all.blocks - 1);
}

template <class Config>
struct KeyTile {
  static constexpr int kBytes = kBlockPieces * ResidentRows<Config>::kBytes;

  u32 address;

  DEVICE ResidentRows<Config> group(int index) const {
    return {address + index * ResidentRows<Config>::kBytes};
  }

  DEVICE void load(u32 barrier, const MainloopArguments& mainloop, const Place& place) const {
    NO_UNROLL for (int i = 0; i < kBlockPieces; ++i) {
      group(i).load(barrier, mainloop, resident_rows<Config>(mainloop.call, place, i));
    }
  }
};

// A block of queries. Its terms would spoil the next stage's alignment, and so lie apart.
template <class Config>
struct QueryRows {
  using Q = sm90::SharedTile<Config::kBlockN, Config::kHeadSize>;
  using GradOut = sm90::SharedTile<Config::kBlockN, Config::kValueSize>;
  static constexpr int kBytes = Q::kBytes + GradOut::kBytes;

  u32 address;

  DEVICE Q q() const { return {address}; }
  DEVICE GradOut grad_out() const { return {address + Q::kBytes}; }
};

// A piece of dQ, in the order of the registers. Each warp has a part of its own.
template <class Config>
struct PieceSlot {
  using Piece = Accumulator<piece_columns(Config::kHeadSize)>;
  static constexpr int kBytes = piece_floats(Config::kHeadSize) * sizeof(float);

  struct Part {
    u32 address;
    u32 own_lane;

    DEVICE u32 chunk(int value) const {
      return address + (value / 4 * kWarpSize + own_lane) * kChunkBytes;
    }

    DEVICE void write(const Piece& piece) const {
      UNROLL for (int i = 0; i < piece.kValues; i += 4) {
        const float* const four = piece.values + i;
        ptx::store_shared(chunk(i), {__float_as_uint(four[0]), __float_as_uint(four[1]),
                                     __float_as_uint(four[2]), __float_as_uint(four[3])});
      }
    }

    DEVICE Piece added_to(Piece piece) const {
      UNROLL for (int i = 0; i < piece.kValues; i += 4) {
        u32 words[4];
        ptx::load_shared(words, chunk(i));
        UNROLL for (int k = 0; k < 4; ++k) piece.values[i + k] += __uint_as_float(words[k]);
      }
      return piece;
    }
  };

  u32 address;

  DEVICE Part of_warp(int warp, u32 own_lane) const {
    return {address + warp * (kBytes / sm90::kGroupWarps), own_lane};
  }
};

template <class Config>
struct OrderedStorage {
  static constexpr OrderedLayout kLayout = ordered_layout_of(Config::kHeadSize, Config::kValueSize,
                                                             Config::kStages, Config::kTileStages);
  static_assert(kLayout.bytes == Config::kSharedBytes, "the launch must have the same layout");
  static constexpr int kWarps = kBlockPieces * sm90::kGroupWarps;
  static constexpr int kTermBytes = ordered_term_bytes(Config::kBlockN);

  using KeyRing = sm90::Ring<KeyTile<Config>, kLayout.keys>;
  using QueryRing = sm90::Ring<QueryRows<Config>, kLayout.queries>;
  using Gradients = sm90::SharedTile<Config::kBlockM, Config::kBlockN>;
  using PieceRing = sm90::Ring<PieceSlot<Config>, kLayout.pieces>;
  using TileQueue = sm90::Ring<QueuedTile<Config>, kLayout.queue>;

  u32 base;

  DEVICE KeyRing keys() const { return KeyRing(base); }
  DEVICE QueryRing queries() const { return QueryRing(base); }
  DEVICE u32 terms(const QueryRing& of) const {
    return base + kLayout.terms + of.stage() * kTermBytes;
  }
  DEVICE Gradients gradients(u32 stage) const {
    return {base + kLayout.gradients + stage * Gradients::kBytes};
  }
  DEVICE PieceRing pieces(int group) const { return PieceRing(base, group); }
  DEVICE TileQueue queue() const { return TileQueue(base); }
  DEVICE NearEnd near_end() const { return NearEnd(base + kLayout.near_end); }

  DEVICE void initialise() const {
    keys().initialise(kWarps);
    queries().initialise(kWarps);
    UNROLL for (int group = 0; group < kBlockPieces; ++group) {
      pieces(group).initialise(1, sm90::kGroupWarps);
    }
    queue().initialise(kWarps + 1 + kBlockPieces);  // with the loader and the movers
    near_end().initialise();
    ptx::fence_async_proxy();
  }

  // For one thread. A tile's first block starts on its way while the last tile still has the keys.
  DEVICE void load(const OrderedGradientArguments& args) const {
    const MainloopArguments& mainloop = args.keys.mainloop;
    KeyRing tiles = keys();
    QueryRing ring = queries();
    for_each_queued_tile<Config, false>(mainloop, queue(), [&](auto blocks) {
      NO_UNROLL for (int group = 0; group < kBlockPieces; ++group) {
        prefetch_resident<Config>(mainloop, blocks.place, group);
      }
      bool is_announced = false;
      NO_UNROLL for (bool first = true, more = true; more; first = false, more = blocks.advance()) {
        if (!is_announced && blocks.is_within(NearEnd::kBlocksBefore)) {
          near_end().announce();
          is_announced = true;
        }
        const auto rows = streamed_rows<Config>(mainloop.call, blocks.place);
        const u32 barrier = ring.expect(QueryRows<Config>::kBytes + kTermBytes);
        ring.tile().q().load(barrier, mainloop.streamed_qk, rows);
        ring.tile().grad_out().load(barrier, mainloop.streamed_vo, rows);
        const u64 block = index_of<Config>(args.blocks, blocks.place);
        ptx::bulk_load(terms(ring), barrier,
                       args.blocks.terms + block * (kTermBytes / sizeof(float)), kTermBytes);
        ring.advance();
        if (first) tiles.load(mainloop, blocks.place);
      }
    });
  }
};

}  // namespace attnjit::kernel::hopper
