// The Hopper forward with 8-bit products. It has the roles, rings and turns of forward.cuh, reads
// the operands of abi/slabs.h, and takes the steps of scores/block_softmax.cuh.
//
// Each block's P V needs an accumulator of its own. Where the registers hold that beside the
// scores, a step is chained, and the search for the maximum runs under the warpgroup's own product:
//
//   chained    | S_j, P_j-1 V_j-1 | search of S_j   | add to O, exponentials |
//   otherwise  | P_j-1 V_j-1, added to O slice by slice | S_j | search of S_j | exponentials |
#pragma once

#include "epilogue/output.cuh"
#include "hopper/producer.cuh"
#include "hopper/scores.cuh"
#include "scores/block_softmax.cuh"
#include "sm90/ping_pong.cuh"
#include "sm90/products.cuh"
#include "sm90/roles.cuh"

namespace attnjit::kernel::hopper {

template <class Config>
class EightBitForward {
  using Softmax = BlockSoftmax<Config>;
  using Scores = typename Softmax::Scores;

 public:
  DEVICE EightBitForward(const ForwardArguments& args, Storage<Config> storage, int warp)
      : args_(args),
        warp_(warp),
        ping_pong_(warp / sm90::kGroupWarps),
        tiles_(storage.queue()),
        queries_(storage.resident(warp / sm90::kGroupWarps)),
        slabs_(storage.qk()),
        bias_(storage.bias()),
        buffer_(storage.epilogue_buffer(warp)) {}

  DEVICE void run() {
    NO_UNROLL for (tiles_.wait(); tiles_.tile().exists(); tiles_.wait()) {
      BlockIterator<Config> iterator = tiles_.tile().blocks(args_.mainloop);
      Softmax softmax(args_.mainloop, iterator.place.for_warp(warp_));
      output_ = {};
      mask_bits_ = iterator.mask_bits(warp_);
      queries_.wait();
      query_.load_registers(queries_.tile().qk(), warp_);
      if (Config::kTileInRegisters) {
        sm90::finish_reads();
        queries_.release();
      }
      if constexpr (Config::kChained)
        run_chained(iterator, softmax);
      else
        run_serial(iterator, softmax);

      const Tile tile = tiles_.tile().tile(args_.mainloop);
      const Place own = Place{tile.sequence, tile.head, tile.row, 0}.for_warp(warp_);
      store_output<Config>(args_, tile, own.row, output_, softmax.totals(args_.mainloop, own),
                           buffer_);
      tiles_.release();
    }
  }

 private:
  DEVICE void run_chained(BlockIterator<Config>& iterator, Softmax& softmax) {
    slabs_.wait();
    ping_pong_.wait_for_turn();
    NO_UNROLL for (bool more = weigh<false>(iterator, softmax); more;) {
      slabs_.next().wait();
      ping_pong_.wait_for_turn();
      more = weigh<true>(iterator, softmax);
    }
    add_values(softmax);
  }

  // The loop ends after P V, though the turn does not. ptxas would otherwise put off adding the
  // last slice, and spill to keep it beside the next scores.
  DEVICE void run_serial(BlockIterator<Config>& iterator, Softmax& softmax) {
    ping_pong_.wait_for_turn();
    NO_UNROLL for (bool more = true; more;) {
      slabs_.wait();
      more = weigh<false>(iterator, softmax);
      ping_pong_.wait_for_turn(softmax.result(weights_));
      add_values(softmax);
    }
    ping_pong_.pass_turn();
  }

  // From a block's keys to its weights, once the warpgroup has its turn. Returns whether another
  // block follows.
  template <bool kChains>
  DEVICE bool weigh(BlockIterator<Config>& iterator, Softmax& softmax) {
    const Slabs<Config> own = (kChains ? slabs_.next() : slabs_).tile();
    auto& products = reinterpret_cast<ByteProducts&>(scores_);
    query_.multiply_bytes(products.values, queries_.tile().qk(), own.keys());
    ptx::wgmma_commit();
    if constexpr (kChains) start_values<0>();
    ping_pong_.pass_turn();
    softmax.read_scales(own.values().address);
    ptx::wgmma_wait<kChains>();
    ptx::pin(products.values);
    if (!Config::kTileInRegisters) queries_.release_if(iterator.is_last());

    scores_ = softmax.scores_of(products);
    change_and_mask(args_.mainloop.call, iterator, mask_bits_, bias_, warp_, scores_,
                    softmax.hidden());
    const bool has_more = iterator.advance();
    if (has_more) mask_bits_ = iterator.mask_bits(warp_);
    softmax.search(scores_, output_);
    if constexpr (kChains) finish_values<0>(softmax);
    softmax.exponentiate(scores_, weights_);
    return has_more;
  }

  // The accumulator of P V from a column on. Slices take turns in the halves of the scores, and say
  // so, since ptxas keeps an accumulator alive even before a product that overwrites it.
  template <int kColumn>
  DEVICE auto& slice() {
    using Slice = Accumulator<slice_columns(Config::kValueSize - kColumn, Config::kChained)>;
    if constexpr (Config::kChained)
      return product_;
    else
      return reinterpret_cast<Slice&>(scores_.values[kColumn % kSlabKeys / 2]);
  }

  DEVICE void add_values(const Softmax& softmax) {
    start_values<0>();
    finish_values<0>(softmax);
  }

  // slice = weights V
  template <int kColumn>
  DEVICE void start_values() {
    ptx::pin(slice<kColumn>().values);
    ptx::pin(weights_.steps);
    ptx::wgmma_fence();
    UNROLL for (int i = 0; i < weights_.kSteps; ++i) {
      ptx::wgmma_bytes(slice<kColumn>().values, weights_.steps[i],
                       slabs_.tile().values().from_row(kColumn).column_step(i), i > 0);
    }
    ptx::wgmma_commit();
  }

  // Each slice is added under the next one's product. The weights depend on the slab's scales, so
  // those have been read when it is released.
  template <int kColumn>
  DEVICE void finish_values(const Softmax& softmax) {
    constexpr int kNext = kColumn + slice_columns(Config::kValueSize - kColumn, Config::kChained);
    constexpr bool kHasNext = kNext < Config::kValueSize;
    if constexpr (kHasNext) start_values<kNext>();
    ptx::wgmma_wait<kHasNext>();
    ptx::pin(slice<kColumn>().values);
    if (!kHasNext) slabs_.release_if(true);
    softmax.add(output_, slice<kColumn>(), kColumn);
    if constexpr (kHasNext) finish_values<kNext>(softmax);
  }

  const ForwardArguments& args_;
  int warp_;  // among the consumers
  sm90::PingPongBarrier<Storage<Config>::kGroups, Config::kPingPong> ping_pong_;
  typename Storage<Config>::TileQueue tiles_;
  typename Storage<Config>::ResidentRing queries_;
  typename Storage<Config>::SlabRing slabs_;
  typename Storage<Config>::BiasRing bias_;
  EpilogueBuffer buffer_;
  MaskBits<kSlabKeys> mask_bits_;
  sm90::ResidentOperand<Config::kType, kHalvesInHead<Config>, Config::kTileInRegisters> query_;
  Scores scores_ ANY_VALUE;
  typename Softmax::Output product_ ANY_VALUE;  // of a chained step
  ByteWeights weights_ ANY_VALUE;
  typename Softmax::Output output_;
};

template <class Config>
DEVICE void eight_bit_forward(const ForwardArguments& args) {
  sm90::run_roles<Config, Storage<Config>>(
      args.mainloop,
      [&](auto storage, int warp) { load_tiles_and_blocks(args.mainloop, storage, warp); },
      [&](auto storage, int warp) { EightBitForward<Config>(args, storage, warp).run(); });
}

}  // namespace attnjit::kernel::hopper
