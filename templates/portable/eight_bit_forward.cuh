// The portable forward with 8-bit products, from sm_89 on. It has the pipeline of forward.cuh,
// reads the operands of abi/slabs.h, and takes the steps of scores/block_softmax.cuh. A warp owns
// one strip.
#pragma once

#include "epilogue/output.cuh"
#include "portable/storage.cuh"
#include "ptx/mma.cuh"
#include "scores/block_softmax.cuh"

namespace attnjit::kernel::portable {

// sums += left * (16 rows of the block)^T, in one step of their bytes
template <class Sum, class Block>
DEVICE void add_byte_step(Sum* sums, const u32 (&left)[4], const Block& block, int row, int step) {
  u32 right[4];
  block.read_right(right, row, step);
  UNROLL for (int half = 0; half < 2; ++half)
      ptx::mma_bytes(sums + 4 * half, left, right + 2 * half);
}

template <class Config>
DEVICE void eight_bit_forward(const ForwardArguments& args) {
  using Softmax = BlockSoftmax<Config>;
  const MainloopArguments& mainloop = args.mainloop;
  const Storage<Config> storage;
  const int warp = warp_index();

  NO_UNROLL for (TileScheduler<Config> scheduler(mainloop); scheduler.valid();
                 scheduler.advance()) {
    BlockIterator<Config> iterator(mainloop, scheduler.tile());
    auto blocks = storage.start(mainloop, iterator);
    const auto queries = own_rows<Config>(storage.qk(), warp);
    Softmax softmax(mainloop, iterator.place.for_warp(warp));
    typename Softmax::Output output = {};

    NO_UNROLL for (bool more = true; more; more = iterator.advance()) {
      const Stage<Config> stage{blocks.acquire()};
      blocks.refill();
      if (!iterator.meets_rows(warp, kStripRows)) continue;
      ByteProducts products = {};
      UNROLL for (int step = 0; step < stage.qk().kSteps; ++step) {
        u32 left[4];
        queries.read_left(left, 0, step);
        UNROLL for (int key = 0; key < kSlabKeys; key += 16) {
          u32* const sums = products.values + key / 2;
          if constexpr (Config::kInt8Scores)
            add_byte_step(reinterpret_cast<int*>(sums), left, stage.qk(), key, step);
          else
            add_byte_step(reinterpret_cast<float*>(sums), left, stage.qk(), key, step);
        }
      }

      const Place place = iterator.place.for_warp(warp);
      softmax.read_scales(stage.vo().address);
      auto scores = softmax.scores_of(products);
      typename Softmax::Scores unused_derivatives;
      change_scores<Config>(mainloop.call, place, iterator.mask, NoStagedBias{}, scores,
                            unused_derivatives, softmax.hidden());
      apply(iterator.mask, scores, place, softmax.hidden());
      softmax.search(scores, output);
      ByteWeights weights;
      softmax.exponentiate(scores, weights);

      UNROLL for (int column = 0; column < Config::kValueSize; column += 16) {
        Accumulator<16> product = {};
        UNROLL for (int step = 0; step < weights.kSteps; ++step) {
          add_byte_step(product.values, weights.steps[step], stage.vo(), column, step);
        }
        softmax.add(output, product, column);
      }
    }

    const Place own = iterator.place.for_warp(warp);
    store_output<Config>(args, scheduler.tile(), own.row, output, softmax.totals(mainloop, own),
                         storage.epilogue_buffer(warp));
  }
}

}  // namespace attnjit::kernel::portable
