// What lies in the shared memory of the JVP and the double backward, and how TMA fills it. A stage
// holds all of a block's matrices, since each is needed until the step's last product.
#pragma once

#include "hopper/producer.cuh"
#include "hopper/tangent_layout.h"
#include "tangents/side.cuh"

namespace attnjit::kernel::hopper {

template <class Config>
struct TangentStorage {
  static constexpr TangentLayout kLayout = tangent_layout_of(tangent_sizes<Config>());
  static_assert(kLayout.bytes == Config::kSharedBytes, "the launch must have the same layout");
  static constexpr int kGroups = kLayout.resident.rings;
  static constexpr int kWarps = kGroups * sm90::kGroupWarps;

  using Rows = TangentSide<Config, typename ResidentRows<Config>::Qk,
                           typename ResidentRows<Config>::Vo, kLayout.rows, true>;
  using Block =
      TangentSide<Config, sm90::SharedTile<Config::kBlockN, Config::kHeadSize>,
                  sm90::SharedTile<Config::kBlockN, Config::kValueSize>, kLayout.block, false>;
  using ResidentRing = sm90::Ring<Rows, kLayout.resident>;
  using BlockRing = sm90::Ring<Block, kLayout.blocks>;
  using TileQueue = sm90::Ring<QueuedTile<Config>, kLayout.queue>;

  u32 base;

  DEVICE ResidentRing resident(int group) const { return ResidentRing(base, group); }
  DEVICE BlockRing blocks() const { return BlockRing(base); }
  DEVICE TileQueue queue() const { return TileQueue(base); }
  DEVICE NearEnd near_end() const { return NearEnd(base + kLayout.near_end); }

  DEVICE EpilogueBuffer epilogue_buffer(int warp) const {
    return EpilogueBuffer(base + kLayout.epilogue_buffers + warp * EpilogueBuffer::kBytes);
  }

  DEVICE void initialise() const {
    blocks().initialise(kWarps);
    UNROLL for (int group = 0; group < kGroups; ++group) resident(group).initialise(
        sm90::kGroupWarps);
    queue().initialise(kWarps + 1 + kGroups);  // with the loaders of the blocks and of the tiles
    near_end().initialise();
    ptx::fence_async_proxy();
  }

  // For the producer's warps, which have the jobs that producer.cuh gives them.
  DEVICE void produce(const TangentArguments& args, int warp) const {
    if (warp == 3) return queue_tiles<Config>(args.side.mainloop, queue(), near_end());
    if (warp == 0 && lane() == 0) load_blocks(args);
    if (warp == 2 && lane() < kGroups) load_tiles(args);
  }

 private:
  template <class Ring, class From>
  DEVICE static u32 load_matrices(const TangentArguments& args, const Ring& ring,
                                  const From& from) {
    const auto side = ring.tile();
    const u32 barrier = ring.expect(side.kBytes);
    side.for_each_matrix(
        args.side.mainloop, args.tangents,
        [&](auto matrix, const MappedTensor& tensor) { matrix.load(barrier, tensor, from); });
    return barrier;
  }

  DEVICE void load_blocks(const TangentArguments& args) const {
    const MainloopArguments& mainloop = args.side.mainloop;
    BlockRing ring = blocks();
    for_each_queued_tile<Config, false>(mainloop, queue(), [&](const auto& first) {
      for_each_announced_block(mainloop, first, near_end(), [&](const Place& place) {
        const auto from = streamed_rows<Config>(mainloop.call, place);
        const u32 barrier = load_matrices(args, ring, from);
        if constexpr (Config::kKeyRows) {
          using Terms = TermsTile<Config::kBlockN>;
          Terms{ring.tile().terms()}.load(barrier, mainloop.streamed_terms, from);
          Terms{ring.tile().term_tangents()}.load(barrier, args.tangents.streamed_terms, from);
        }
        ring.advance();
      });
    });
  }

  DEVICE void load_tiles(const TangentArguments& args) const {
    const MainloopArguments& mainloop = args.side.mainloop;
    ResidentRing ring = resident(lane());
    for_each_queued_tile<Config, false>(mainloop, queue(), [&](const auto& first) {
      const auto from = resident_rows<Config>(mainloop.call, first.place, lane());
      // A single stage is free only just before this tile needs it: too late to go to DRAM.
      if constexpr (Config::kTileStages == 1) {
        ring.tile().for_each_matrix(
            mainloop, args.tangents,
            [&](auto matrix, const MappedTensor& tensor) { matrix.prefetch(tensor, from); });
      }
      load_matrices(args, ring, from);
      ring.advance();
    });
  }
};

}  // namespace attnjit::kernel::hopper
