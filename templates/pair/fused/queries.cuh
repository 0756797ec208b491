// The fused backward's warpgroup for dQ = c dS K. Each warp has a strip of a block's queries. It
// has time to spare, and so also stores dK and dV.
//
// In a cluster of two, each block has the sum over its own keys. They take turns: one sends its sum
// to the other, which adds its own and stores the result. A sum travels between the epilogue
// buffers of two warps, and needs no barrier to say that those are free. A warp receives only after
// its last sum has reached the other, and sends only after the other's has arrived here.
#pragma once

#include "pair/fused/storage.cuh"
#include "ptx/cluster.cuh"
#include "scores/residue.cuh"
#include "sm90/products.cuh"

namespace attnjit::kernel::pair {

template <class Config>
class QuerySums {
  using Sums = Accumulator<Config::kHeadSize>;
  using Storage = FusedStorage<Config>;
  static constexpr int kSumsBytes = Sums::kValues * kWarpSize * sizeof(float);
  static_assert(kSumsBytes <= EpilogueBuffer::kBytes && Config::kClusterBlocks <= 2);

 public:
  DEVICE QuerySums(const PairFusedGradientArguments& args, Storage storage, int warp)
      : args_(args),
        mainloop_(args.keys.mainloop),
        storage_(storage),
        warp_(warp),
        tiles_(storage.base),
        blocks_(storage.base),
        gradients_(storage.base) {}

  DEVICE void process_slice(const WorkItem& slice, int chunk) {
    const Tile tile = slice.tile(mainloop_, 0);
    const bool corrects = common_fraction<Config>(mainloop_, {tile.sequence, tile.head, 0, 0}) != 0;
    tiles_.wait();
    for_each_query_block(mainloop_, chunk, [&](int query) {
      gradients_.wait();
      blocks_.release_if(true);
      if (args_.grad_q.data) {
        finish_block({tile.sequence, tile.head, query + warp_ * kStripRows, 0}, corrects);
      } else {
        gradients_.release_if(true);
      }
    });
    if (is_last_chunk(mainloop_, chunk)) {
      const TileResults<Config> results{tiles_.tile()};
      store_keys(args_.keys.qk, results.keys(), tile);
      store_keys(args_.keys.vo, results.values(), tile);
    }
    sm90::finish_reads();
    tiles_.release_if(true);
  }

 private:
  DEVICE static u32 rank() { return blockIdx.x % Config::kClusterBlocks; }
  DEVICE u32 buffer() const { return storage_.epilogue_buffer(warp_); }

  // A warp copies a quarter of the rows.
  template <int kColumns, int kRowBytes>
  DEVICE void store_keys(const MatrixView& view,
                         sm90::SharedTile<kFusedKeys, kColumns, kRowBytes> from,
                         const Tile& tile) const {
    constexpr int kAcross = kRowBytes / kChunkBytes;
    constexpr int kDown = kWarpSize / kAcross;
    if (!view.data) return;
    const u32 own = ptx::lane_read_afresh();
    const int row = warp_ * kWarpSize + own / kAcross;
    u32 chunks[kAcross][4];
    UNROLL for (int i = 0; i < kAcross; ++i) {
      ptx::load_shared(chunks[i], from.chunk(row, own % kAcross) + i * kDown * kRowBytes);
    }
    const Destination<Config> to(view, tile.sequence.batch, tile.head, tile.sequence.keys,
                                 tile.row + row, own % kAcross * 8, kColumns);
    UNROLL for (int i = 0; i < kAcross; ++i) {
      ptx::store_global_if(to.columns > 0 && owns(to.span, to.row + i * kDown),
                           to.first + i * kDown * to.row_stride, chunks[i]);
    }
  }

  DEVICE void finish_block(const Place& strip, bool corrects) {
    Sums sums = multiply();
    if (Residue<Config> residue(corrects); residue.matters()) {
      add_gradients_to(residue);
      sums = residue.removed_from(sums, mainloop_, strip, 0, rank() == 0);
    }
    gradients_.release_if(true);
    if constexpr (Config::kClusterBlocks > 1) {
      if (++turns_ % 2 == rank()) return send(sums);
      sums.add(received());
    }
    const float scale = mainloop_.call.changes.scale;
    store_rows<Config>(sums, {{scale, scale}, {}},
                       Destination<Config>(args_.grad_q, strip.sequence.batch, strip.head,
                                           strip.sequence.queries, strip.row, 0, Config::kHeadSize),
                       EpilogueBuffer(buffer()));
  }

  // Both factors lie with keys as rows, and so are transposed.
  DEVICE Sums multiply() const {
    const auto keys = tiles_.tile().qk().template part<kFusedKeys>(0, 0);
    Sums sums ANY_VALUE;
    ptx::wgmma_fence();
    UNROLL for (int step = 0; step < kFusedKeys / kStepDepth; ++step) {
      ptx::wgmma<true, true>(sums.values, gradients_.tile().row_step(step), keys.row_step(step),
                             step > 0);
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(sums.values);
    return sums;
  }

  // Using the reads shows that they have landed, before the stage is released.
  DEVICE void add_gradients_to(Residue<Config>& residue) const {
    NO_UNROLL for (int key = 0; key < kFusedKeys; key += kStepDepth) {
      Operand<Config::kType, kStepDepth> operand;
      gradients_.tile().read_transposed(operand.steps[0], key, warp_);
      residue.add(operand);
    }
  }

  DEVICE u32 place_of(int value) const {
    return buffer() + (value / 4 * kWarpSize + lane()) * kChunkBytes;
  }

  DEVICE void send(const Sums& sums) const {
    __syncwarp();  // every lane has read the rows that were stored last
    UNROLL for (int i = 0; i < sums.kValues; i += 4) {
      ptx::store_shared_floats(place_of(i), sums.values + i);
    }
    ptx::fence_async_proxy();
    __syncwarp();
    ptx::copy_to_block_if(lane() == 0, ptx::address_in_block(buffer(), rank() ^ 1),
                          ptx::address_in_block(storage_.exchange_barrier(warp_), rank() ^ 1),
                          buffer(), kSumsBytes);
  }

  DEVICE Sums received() const {
    const u32 barrier = storage_.exchange_barrier(warp_);
    ptx::mbarrier_arrive_expecting(barrier, kSumsBytes / kWarpSize);
    ptx::mbarrier_wait(barrier, (turns_ - 1) / 2 % 2);
    Sums sums;
    UNROLL for (int i = 0; i < sums.kValues; i += 4) {
      ptx::load_shared_floats(sums.values + i, place_of(i));
    }
    return sums;
  }

  const PairFusedGradientArguments& args_;
  const MainloopArguments& mainloop_;
  Storage storage_;
  int warp_;
  typename Storage::TileRing tiles_;
  typename Storage::BlockRing blocks_;
  typename Storage::GradientRing gradients_;
  u32 turns_ = 0;
};

}  // namespace attnjit::kernel::pair
