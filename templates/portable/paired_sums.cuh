// Where one warp lacks the registers for two strips of both dK and dV, a pair of warps shares them.
// Each makes the factors of half of a block. The first then sums dV and the second dK, and they
// swap the factors that the other needs.
#pragma once

#include "portable/gradient_step.cuh"
#include "ptx/barrier.cuh"

namespace attnjit::kernel::portable {

template <class Config>
class PairedSums {
  static constexpr int kStrips = Config::kStrips;
  static constexpr int kHalf = Config::kBlockN / 2;
  static_assert(Config::kHeadSize == Config::kValueSize);

 public:
  DEVICE PairedSums(u32 swap_space, int warp) : swap_space_(swap_space), warp_(warp) {}

  DEVICE void add(const GradientStep<Config, kHalf>& step) {
    typename GradientStep<Config, kHalf>::Factors factors;
    for_steps(threadIdx.x, [&](int s, int i, u32 address) {
      u32 spare[4];
      UNROLL for (int j = 0; j < 4; ++j) {
        const u32 weights = step.weights[s].steps[i][j];
        const u32 gradients = step.gradients[s].steps[i][j];
        factors[s].steps[i][j] = sums_keys() ? gradients : weights;
        spare[j] = sums_keys() ? weights : gradients;
      }
      ptx::store_shared(address, spare);
    });
    const auto block = sums_keys() ? step.qk() : step.vo();
    warp_mma::accumulate<Config>(sums_, factors, block);
    // Both have written. The stream's barrier keeps them from writing again too soon.
    ptx::named_barrier_sync(1 + warp_ / 2, 2 * kWarpSize);
    for_steps(threadIdx.x ^ kWarpSize,
              [&](int s, int i, u32 address) { ptx::load_shared(factors[s].steps[i], address); });
    warp_mma::accumulate<Config>(sums_, factors, block.from_row(warp_ % 2 ? -kHalf : kHalf));
  }

  DEVICE void store(const GradientArguments& args, const Tile& tile, int first_strip,
                    EpilogueBuffer buffer) const {
    UNROLL for (int s = 0; s < kStrips; ++s) {
      const GradientOutput<Config> output(args, tile, tile.row + (first_strip + s) * kStripRows,
                                          buffer);
      sums_keys() ? output.store_qk(sums_[s]) : output.store_vo(sums_[s]);
    }
  }

 private:
  DEVICE bool sums_keys() const { return warp_ % 2; }

  template <class Action>
  DEVICE void for_steps(u32 thread, Action action) const {
    UNROLL for (int i = 0; i < kStrips * kHalf / kStepDepth; ++i) {
      action(i % kStrips, i / kStrips, swap_space_ + (i * Config::kThreads + thread) * kChunkBytes);
    }
  }

  u32 swap_space_;
  int warp_;
  Accumulator<Config::kHeadSize> sums_[kStrips] = {};
};

}  // namespace attnjit::kernel::portable
