// The gradients of a bias, at any head size. With c the scale:
//
//   S  = Q K^T               P  = exp(c S + bias - LSE)
//   dP = dO V^T              dS = P * (dP - delta)
//
// The gradient is dS, summed over every axis that the bias broadcasts along. Each block of scores
// that adds to a warp's sums takes
//
//   each warp  | S over chunks of the head | dP over chunks of the values | sums += dS |
//
// with a barrier before each chunk. The recomputation is that of FlashAttention's backward, which
// has no such gradient. Sums go in a fixed order, with no atomics.
#pragma once

#include "epilogue/gradient_output.cuh"
#include "loops/bias_tiles.cuh"
#include "portable/chunks.cuh"

namespace attnjit::kernel::portable {

// A tile of the gradient stays in registers while every batch entry and head that share it pass.
template <class Config>
DEVICE void bias_gradient(const BiasGradientArguments& args) {
  constexpr int kStrips = Config::kStrips;
  const WarpShare<Config> share;
  for_each_bias_tile<Config>(args, [&](const BiasTile& tile) {
    Accumulator<Config::kBlockN> sums[kStrips] = {};
    for_each_visit<Config>(args, tile, [&](const Place& visit, const BlockMask<Config>& mask) {
      auto chunks = ChunkedProducts<Config>::start(args.mainloop, visit, 1);
      const ChunkedProducts<Config> products(chunks, share);
      UNROLL for (int s = 0; s < kStrips; ++s) {
        sums[s].add(products.gradient(args.mainloop, visit, mask, s).gradients);
      }
    });
    UNROLL for (int s = 0; s < kStrips; ++s) {
      store_bias_gradient<Config>(args, tile.part, share.place_of(tile.place, s), sums[s]);
    }
  });
}

// For a bias that all queries share: each key's score gradients, summed.
template <class Config>
DEVICE void key_bias_gradient(const GradientArguments& args) {
  constexpr int kStrips = Config::kStrips;
  const WarpShare<Config> share;
  NO_UNROLL for (TileScheduler<Config> scheduler(args.mainloop); scheduler.valid();
                 scheduler.advance()) {
    const Tile tile = scheduler.tile();
    float sums[kStrips][kThreadRows] = {};
    for_each_block_products<Config>(args.mainloop, tile, [&](const auto& iterator, auto& products) {
      UNROLL for (int s = 0; s < kStrips; ++s) {
        products.gradient(args.mainloop, iterator.place, iterator.mask, s)
            .gradients.add_rows_to(sums[s]);
      }
    });
    UNROLL for (int s = 0; s < kStrips; ++s) {
      GradientOutput<Config>(args, tile, share.row_of(tile, s), EpilogueBuffer(0))
          .store_sums(sums[s]);
    }
  }
}

}  // namespace attnjit::kernel::portable
