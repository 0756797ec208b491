// For warps that have the registers for one strip only. Two of them cross: the first computes S for
// both their strips and the second dP, and they swap what is the other's. Each read of the block
// then serves two strips, which saves a quarter of these products' traffic in shared memory.
#pragma once

#include "portable/storage.cuh"
#include "portable/warp_share.cuh"
#include "ptx/barrier.cuh"
#include "scores/score_gradient.cuh"

namespace attnjit::kernel::portable {

template <class Config>
class CrossedProducts {
  using Share = WarpShare<Config>;
  using Products = Accumulator<Share::kColumns>;
  using Rows = typename Storage<Config>::Qk;
  static_assert(Config::kHeadSize == Config::kValueSize && Config::kStrips == 1);

  // The warp's own strip, and then its partner's.
  struct BothStrips {
    Rows strips[2];

    DEVICE void read_left(u32 (&words)[4], int row, int step) const {
      strips[row / kStripRows].read_left(words, 0, step);
    }
  };

 public:
  // Starts with this warp's product.
  DEVICE CrossedProducts(const Storage<Config>& storage, const Stage<Config>& stage, Share share)
      : space_(storage.crossing_space()), share_(share) {
    const Rows tile = has_scores() ? storage.qk() : storage.vo();
    const BothStrips rows{{tile.from_row(share.group() * kStripRows),
                           tile.from_row((share.group() ^ 1) * kStripRows)}};
    const auto block = has_scores() ? stage.qk() : stage.vo();
    warp_mma::multiply<Config>(products_, rows, block.from_row(share.first_column()));
    UNROLL for (int i = 0; i < Products::kValues; i += 4) {
      ptx::store_shared_floats(place_of(threadIdx.x, i), products_[1].values + i);
    }
  }

  // Returns both products of the warp's own strip.
  DEVICE ScoreProducts<Share::kColumns> swapped() const {
    // Paired sums have the barriers before these.
    constexpr int kFirstBarrier = 1 + Config::kThreads / kWarpSize / 2;
    // Both have written. The stream's barrier keeps them from writing again too soon.
    ptx::named_barrier_sync(kFirstBarrier + share_.group() / 2 * Share::kSharers + share_.half(),
                            2 * kWarpSize);
    Products other;
    UNROLL for (int i = 0; i < Products::kValues; i += 4) {
      ptx::load_shared_floats(other.values + i,
                              place_of(threadIdx.x ^ Share::kSharers * kWarpSize, i));
    }
    ScoreProducts<Share::kColumns> own;
    UNROLL for (int i = 0; i < Products::kValues; ++i) {
      own.scores.values[i] = has_scores() ? products_[0].values[i] : other.values[i];
      own.weight_gradients.values[i] = has_scores() ? other.values[i] : products_[0].values[i];
    }
    return own;
  }

 private:
  DEVICE bool has_scores() const { return share_.group() % 2 == 0; }

  DEVICE u32 place_of(u32 thread, int value) const {
    return space_ + (value / 4 * Config::kThreads + thread) * kChunkBytes;
  }

  u32 space_;
  Share share_;
  Products products_[2] = {};
};

}  // namespace attnjit::kernel::portable
