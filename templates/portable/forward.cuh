// The forward kernel. Each warp owns strips of 16 queries, and runs their products and their
// softmax in turn; the other warps of the multiprocessor fill the gaps.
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

  NO_UNROLL for (TileCursor<Config> cursor(args.mainloop); cursor.valid(); cursor.advance()) {
    Walk<Config> walk(args.mainloop, cursor.tile());
    auto blocks = storage.start(args.mainloop, walk);
    const auto queries = own_rows<Config>(storage.qk(), warp);
    const DropoutStream dropout = dropout_stream<Config>(call, walk.place);
    StripSoftmaxes<Config> softmax(call.scale);
    Accumulator<Config::kValueSize> output[kStrips] = {};

    NO_UNROLL for (bool more = true; more; more = walk.advance()) {
      const Stage<Config> stage{blocks.take()};
      if (!Config::kLateLoads) blocks.refill();
      const bool meets = walk.meets_rows(warp, kStrips * kWarpRows);
      Accumulator<Config::kBlockN> scores[kStrips] = {};
      if (meets) multiply<Config>(scores, queries, stage.qk());
      if (Config::kLateLoads) blocks.refill();
      if (!meets) continue;
      Operand<Config::kType, Config::kBlockN> weights[kStrips];
      UNROLL for (int s = 0; s < kStrips; ++s) {
        const int strip = warp * kStrips + s;
        weigh(call, walk, strip, StagedBias<Config>{stage.bias(), strip}, dropout, softmax[s],
              scores[s], weights[s], output[s]);
      }
      accumulate<Config>(output, weights, stage.vo());
    }

    const Tile tile = cursor.tile();
    UNROLL for (int s = 0; s < kStrips; ++s) {
      store_output<Config>(args, tile, tile.row + (warp * kStrips + s) * kWarpRows, output[s],
                           softmax[s].totals(), storage.patch(warp));
    }
  }
}

}  // namespace attnjit::kernel::portable
