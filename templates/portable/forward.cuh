// The portable forward. Each warp owns one or two strips of 16 queries. For each block j of keys,
// with m the row_max of scores/softmax.cuh and c the scale:
//
//   S_j = Q K_j^T            P_j = exp(c (S_j - m))
//   l  += rowsum(P_j)        O  += P_j V_j            (l and O shrink whenever m rises)
//
// and at the tile's end it stores O / l and LSE = c m + log l. With two stages:
//
//   cp.async   |         | K_j+1, V_j+1 in flight  |         | K_j+2, V_j+2 ...
//   each warp  | barrier | S_j | softmax | P_j V_j | barrier | S_j+1 ...
//
// A warp's own work is serial; other warps of the multiprocessor fill its gaps. This is
// FlashAttention-2's design: warps divide the queries, and multiply with mma.sync. It departs from
// that in copying K and V as one stage, behind one barrier.
#pragma once

#include "epilogue/output.cuh"
#include "portable/storage.cuh"
#include "portable/strip.cuh"
#include "scores/dropout.cuh"

namespace attnjit::kernel::portable {

template <class Config>
DEVICE void forward(const ForwardArguments& args) {
  constexpr int kStrips = Config::kStrips;
  const Call& call = args.mainloop.call;
  const Storage<Config> storage;
  const int warp = warp_index();

  NO_UNROLL for (TileScheduler<Config> scheduler(args.mainloop); scheduler.valid();
                 scheduler.advance()) {
    BlockIterator<Config> iterator(args.mainloop, scheduler.tile());
    auto blocks = storage.start(args.mainloop, iterator);
    const auto queries = own_rows<Config>(storage.qk(), warp);
    const DropoutStream dropout = dropout_stream<Config>(call, iterator.place);
    StripSoftmaxes<Config> softmax(call.scale);
    Accumulator<Config::kValueSize> output[kStrips] = {};

    NO_UNROLL for (bool more = true; more; more = iterator.advance()) {
      const Stage<Config> stage{blocks.acquire()};
      if (!Config::kLateLoads) blocks.refill();
      const bool meets = iterator.meets_rows(warp, kStrips * kStripRows);
      Accumulator<Config::kBlockN> scores[kStrips] = {};
      if (meets) warp_mma::multiply<Config>(scores, queries, stage.qk());
      if (Config::kLateLoads) blocks.refill();
      if (!meets) continue;
      Operand<Config::kType, Config::kBlockN> weights[kStrips];
      UNROLL for (int s = 0; s < kStrips; ++s) {
        const int strip = warp * kStrips + s;
        compute_weights(call, iterator, strip, StagedBias<Config>{stage.bias(), strip}, dropout,
                        softmax[s], scores[s], weights[s], output[s]);
      }
      warp_mma::accumulate<Config>(output, weights, stage.vo());
    }

    const Tile tile = scheduler.tile();
    UNROLL for (int s = 0; s < kStrips; ++s) {
      store_output<Config>(args, tile, tile.row + (warp * kStrips + s) * kStripRows, output[s],
                           softmax[s].totals(), storage.epilogue_buffer(warp));
    }
  }
}

}  // namespace attnjit::kernel::portable
