// The Hopper backward for short keys, which all fit one resident tile. For each block of 64
// queries, with c the scale:
//
//   delta = rowsum(dO * O)
//   S^T  = K Q^T             P^T  = exp(c S^T - LSE)           dV += P^T dO
//   dP^T = V dO^T            dS^T = P^T * (dP^T - delta)       dK += c dS^T Q
//   dQ   = c dS K
//
// Each of two consumer warpgroups does the middle two lines for its own keys, and leaves dS^T in
// shared memory. They alternate at a block's dQ, which also keeps them out of step:
//
//   producer warps 0, 1  | TMA loads of Q, dO and O; of K and V ...
//   producer warps 2, 3  | delta of the blocks ahead ...
//   warpgroup 0          | own keys in j  | own keys in j+1 |         | dQ of j+1       |
//   warpgroup 1          | own keys in j  | dQ of j | own keys in j+1 | own keys in j+2 |
//
// These are the five products of FlashAttention-3's backward. Since one tile has all keys, a
// block's dQ is complete at once, and needs neither atomics nor an fp32 copy. delta needs no pass
// of its own.
#pragma once

#include "hopper/fused_storage.cuh"
#include "loops/fused.cuh"
#include "scores/score_gradient.cuh"
#include "sm90/products.cuh"
#include "sm90/roles.cuh"
#include "sparse/block_mask.cuh"

namespace attnjit::kernel::hopper {

// Where the grid draws its work items, the thread that loads the keys does so for all, one ahead.
enum class Role { drawer, lane, warp };

template <class Config, Role kRole, class Action>
DEVICE void for_each_split(const FusedGradientArguments& args, FusedStorage<Config> storage,
                           Action action) {
  u32* const ticket = args.keys.mainloop.ticket;
  auto drawn = storage.drawn();
  const auto draw = [&](auto ring) {
    const u32 index = atomicAdd(ticket, 1u);
    ring.wait_until_empty();
    ptx::store_shared(ring.tile().address, index);
    ring.publish_alone();
  };
  if (kRole == Role::drawer && ticket) draw(drawn);
  NO_UNROLL for (u32 index = blockIdx.x;; index += gridDim.x) {
    if (ticket) {
      drawn.wait();
      index = ptx::load_shared(drawn.tile().address);
      if (kRole == Role::warp) index = __shfl_sync(kAllLanes, index, 0);
      drawn.release();
    }
    if (index >= QuerySplit<Config>::count(args)) return;
    if (kRole == Role::drawer && ticket) draw(drawn);
    action(QuerySplit<Config>(args, index), index);
  }
}

template <class Config>
DEVICE void feed_fused(const FusedGradientArguments& args, FusedStorage<Config> storage, int warp) {
  const auto in_each_block = [](auto action) {
    return [=](QuerySplit<Config> split, u32 /*index*/) {
      NO_UNROLL for (; split.blocks_left > 0; split.advance()) action(split.place);
    };
  };
  auto queries = storage.queries();
  if (warp == 0 && lane() == 0) {
    for_each_split<Config, Role::lane>(
        args, storage, in_each_block([&](const Place& place) { queries.load(args, place); }));
  }
  if (warp == 1 && lane() == 0) {
    auto keys = storage.keys();
    for_each_split<Config, Role::drawer>(args, storage,
                                         [&](const QuerySplit<Config>& split, u32 /*index*/) {
                                           if (split.blocks_left > 0)
                                             keys.load(args.keys.mainloop, split.place);
                                         });
  }
  if (warp >= 2) {
    auto terms = storage.terms();
    const int row = threadIdx.x % Config::kBlockN;
    const auto write = [&](const Place& place) {
      const RowStatistics statistics =
          uses(place.sequence.queries, place.column + row)
              ? read_statistics(args.rows, place.sequence.batch, place.head, place.column + row)
              : RowStatistics{0, -infinity()};
      // The consumers have no registers to spare for this load.
      const float fraction = common_fraction<Config>(args.keys.mainloop, place);
      queries.wait();
      write_terms<Config>(args, place, row, statistics, queries.tile().out(),
                          queries.tile().grad_out(), terms.tile().address + row * sizeof(RowTerms),
                          fraction);
      terms.publish();
      terms.advance();
      queries.advance();
    };
    for_each_split<Config, Role::warp>(args, storage, in_each_block(write));
  }
}

template <class Config>
class FusedGradient {
  static constexpr int kBlockN = Config::kBlockN;
  static constexpr int kStrips = Config::kStrips;
  static_assert(kBlockN == sm90::kGroupRows, "a block's dQ is one product");

 public:
  DEVICE FusedGradient(const FusedGradientArguments& args, FusedStorage<Config> storage, int warp)
      : args_(args),
        call_(args.keys.mainloop.call),
        warp_(warp),
        keys_(storage.keys()),
        queries_(storage.queries()),
        gradients_(storage.gradients()),
        terms_(storage.terms()),
        buffer_(storage.epilogue_buffer(warp)),
        computes_dq_(warp >= sm90::kGroupWarps) {}

  DEVICE void run(FusedStorage<Config> storage) {
    for_each_split<Config, Role::warp>(args_, storage, [&](QuerySplit<Config> split, u32 index) {
      UNROLL for (int s = 0; s < kStrips; ++s) {
        qk_sums_[s] = {};
        vo_sums_[s] = {};
      }
      if (split.blocks_left > 0) {
        keys_.wait();
        NO_UNROLL for (; split.blocks_left > 0; split.advance()) process_block(split.place);
        keys_.release();
      }
      UNROLL for (int s = 0; s < kStrips; ++s) {
        QuerySplit<Config>::template finish<2 * sm90::kGroupThreads>(
            args_, index, threadIdx.x - sm90::kGroupThreads, s, first_key(s), qk_sums_[s],
            vo_sums_[s], buffer_);
      }
    });
  }

 private:
  DEVICE int group_of(int s) const { return 2 * s + warp_ / sm90::kGroupWarps; }
  DEVICE int first_key(int s) const { return (2 * s * sm90::kGroupWarps + warp_) * kStripRows; }

  // Whether dQ needs correcting. The warps that write the terms say so in each query's spare word.
  DEVICE bool has_common_part() const {
    constexpr int kSpare = sizeof(RowTerms) - sizeof(RowTerms::spare);
    return Config::kHasResidue &&
           __any_sync(kAllLanes, ptx::load_shared(terms_.tile().address + kSpare) != 0);
  }

  DEVICE void process_block(const Place& place) {
    queries_.wait();
    terms_.wait();
    UNROLL for (int s = 0; s < kStrips; ++s) {
      if (2 * s + 1 < AllKeys<Config>::kGroups || group_of(s) < AllKeys<Config>::kGroups) {
        process_key_group(place, s);
      } else if (s == 0) {
        gradients_.wait_until_empty();
      }
    }
    const bool corrects = has_common_part();
    ptx::fence_async_proxy();
    gradients_.publish();
    queries_.release();
    terms_.advance();
    if (computes_dq_) {
      finish_queries(place, Residue<Config>(corrects));
    } else {
      gradients_.advance();
    }
    computes_dq_ = !computes_dq_;
  }

  DEVICE void process_key_group(const Place& block, int s) {
    const ResidentRows<Config> keys = keys_.tile().group(group_of(s));
    const QueryBlock<Config> queries = queries_.tile();
    ScoreProducts<kBlockN> products;
    sm90::ResidentOperand<Config::kType, Config::kHeadSize, false>().multiply(
        products.scores, keys.qk(), queries.q());
    sm90::ResidentOperand<Config::kType, Config::kValueSize, false>().multiply(
        products.weight_gradients, keys.vo(), queries.grad_out());
    ptx::wgmma_commit();
    const TermsOfColumns<kBlockN> terms(terms_.tile().address);
    const bool has_offsets = terms.has_offsets();
    const DropoutStream dropout = dropout_stream<Config>(call_, block);
    const Place place{block.sequence, block.head, first_key(s), block.column};
    const BlockMask<Config> mask(args_.keys.mainloop, block.sequence);
    const MaskBits<kBlockN> bits = mask.template evaluate_mask<kBlockN>(place);
    ptx::wgmma_wait<0>();
    ptx::pin(products.scores.values);
    ptx::pin(products.weight_gradients.values);

    const BlockGradient<kBlockN> result = differentiate<Config>(
        call_, place, mask.with(bits), terms, has_offsets, NoStagedBias(), dropout, products);
    Operand<Config::kType, kBlockN> weights;
    Operand<Config::kType, kBlockN> gradients;
    weights.convert(result.weights);
    gradients.convert(result.gradients);
    ptx::pin(gradients.steps);
    if (s == 0) gradients_.wait_until_empty();
    sm90::accumulate(vo_sums_[s], false, weights, queries.grad_out());
    sm90::accumulate(qk_sums_[s], false, gradients, queries.q());
    ptx::wgmma_commit();
    share_gradients<Config>(gradients, gradients_.tile(), first_key(s), block.sequence.keys.count,
                            0);
    ptx::wgmma_wait<0>();
    ptx::pin(vo_sums_[s].values);
    ptx::pin(qk_sums_[s].values);
  }

  // dQ = dS K. Both factors lie with keys as rows, and so are transposed.
  DEVICE void finish_queries(const Place& place, Residue<Config> residue) {
    constexpr int kGroupSteps = sm90::kGroupRows / kStepDepth;
    Accumulator<Config::kHeadSize> sums;
    gradients_.wait();
    ptx::wgmma_fence();
    UNROLL for (int step = 0; step < Config::kShortKeys / kStepDepth; ++step) {
      ptx::wgmma<true, true>(
          sums.values, gradients_.tile().row_step(step),
          keys_.tile().group(step / kGroupSteps).qk().row_step(step % kGroupSteps), step > 0);
    }
    ptx::wgmma_commit();
    if (residue.matters()) add_gradients_to(residue);
    ptx::wgmma_wait<0>();
    ptx::pin(sums.values);
    gradients_.release();
    store_query_gradient<Config>(args_, place, warp_ % sm90::kGroupWarps, sums, residue, buffer_);
  }

  // Using the reads shows that they have landed, before the tile is released.
  DEVICE void add_gradients_to(Residue<Config>& residue) const {
    constexpr int kKeysAtOnce = 32;
    static_assert(Config::kShortKeys % kKeysAtOnce == 0);
    NO_UNROLL for (int key = 0; key < Config::kShortKeys; key += kKeysAtOnce) {
      Operand<Config::kType, kKeysAtOnce> operand;
      UNROLL for (int i = 0; i < operand.kSteps; ++i) {
        gradients_.tile().read_transposed(operand.steps[i], key + i * kStepDepth,
                                          warp_ % sm90::kGroupWarps);
      }
      residue.add(operand);
    }
  }

  const FusedGradientArguments& args_;
  const Call& call_;
  int warp_;  // among the consumers
  typename FusedStorage<Config>::KeyRing keys_;
  typename FusedStorage<Config>::QueryRing queries_;
  typename FusedStorage<Config>::GradientRing gradients_;
  typename FusedStorage<Config>::TermsRing terms_;
  EpilogueBuffer buffer_;
  bool computes_dq_;
  Accumulator<Config::kHeadSize> qk_sums_[kStrips];
  Accumulator<Config::kValueSize> vo_sums_[kStrips];
};

template <class Config>
DEVICE void fused_gradient(const FusedGradientArguments& args) {
  sm90::run_roles<Config, FusedStorage<Config>>(
      args.keys.mainloop, [&](auto storage, int warp) { feed_fused(args, storage, warp); },
      [&](auto storage, int warp) { FusedGradient<Config>(args, storage, warp).run(storage); });
}

}  // namespace attnjit::kernel::hopper
