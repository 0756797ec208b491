// dK and dV of heads so wide that a warp's registers hold only one strip of one of them. Such a
// warp would read a whole block for that strip alone. So here warps leave their factors in shared
// memory, and each then sums one slice of the columns for several strips, which takes half as many
// reads.
#pragma once

#include "portable/gradient_step.cuh"
#include "portable/warp_share.cuh"

namespace attnjit::kernel::portable {

template <class Config>
class SlicedSums {
  static constexpr int kQkSlices = Config::kHeadSize / kSummedColumns;
  static constexpr int kSlices = kQkSlices + Config::kValueSize / kSummedColumns;
  static constexpr int kTileStrips = Config::kBlockM / kStripRows;
  static constexpr int kStrips = summed_strips(kTileStrips, Config::kThreads / kWarpSize, kSlices);
  static constexpr int kBlockSteps = Config::kBlockN / kStepDepth;
  static constexpr int kStepBytes = kWarpSize * kChunkBytes;  // of a strip's factors

 public:
  DEVICE SlicedSums(u32 swap_space, int warp) : swap_space_(swap_space), share_{warp} {}

  template <int kColumns>
  DEVICE void add(const GradientStep<Config, kColumns>& step) {
    UNROLL for (int s = 0; s < Config::kStrips; ++s) {
      UNROLL for (int i = 0; i < kColumns / kStepDepth; ++i) {
        const int strip = share_.first_strip() + s;
        const int at = share_.first_column() / kStepDepth + i;
        ptx::store_shared(place_of(false, strip, at), step.gradients[s].steps[i]);
        ptx::store_shared(place_of(true, strip, at), step.weights[s].steps[i]);
      }
    }
    __syncthreads();  // all have written; the stream's barrier keeps them from writing too soon
    if (!has_slice()) return;
    if constexpr (Config::kHeadSize == Config::kValueSize) {
      add_block(sums_values() ? step.vo() : step.qk());
    } else if (sums_values()) {
      add_block(step.vo());
    } else {
      add_block(step.qk());
    }
  }

  DEVICE void store(const GradientArguments& args, const Tile& tile, int /*own_strip*/,
                    EpilogueBuffer buffer) const {
    UNROLL for (int s = 0; s < kStrips && has_slice(); ++s) {
      const GradientOutput<Config> output(args, tile, tile.row + (first_strip() + s) * kStripRows,
                                          buffer);
      sums_values() ? output.store_vo(sums_[s], first_column())
                    : output.store_qk(sums_[s], first_column());
    }
  }

 private:
  DEVICE int slice() const { return u32(share_.warp) % kSlices; }
  DEVICE int first_strip() const { return u32(share_.warp) / kSlices * kStrips; }
  DEVICE bool has_slice() const {
    return kTileStrips / kStrips * kSlices == Config::kThreads / kWarpSize ||
           first_strip() < kTileStrips;
  }
  DEVICE bool sums_values() const { return slice() >= kQkSlices; }
  DEVICE int first_column() const {
    return (slice() - (sums_values() ? kQkSlices : 0)) * kSummedColumns;
  }

  // The factors keep the order of the registers. The gradients come first, and then the weights.
  DEVICE u32 place_of(bool of_weights, int strip, int step) const {
    const int matrix = of_weights ? kTileStrips : 0;
    return swap_space_ + ((matrix + strip) * kBlockSteps + step) * kStepBytes +
           lane() * kChunkBytes;
  }

  // `rows` are those of the block from the warp's own part on.
  template <class Rows>
  DEVICE void add_block(Rows rows) {
    // A slice is one line of the swizzle wide, so it moves every address alike.
    rows = rows.from_row(-share_.first_column());
    rows.address += first_column() * Rows::kElementBytes;
    UNROLL for (int i = 0; i < kBlockSteps; ++i) {
      Operand<Config::kType, kStepDepth> factors[kStrips];
      UNROLL for (int s = 0; s < kStrips; ++s) {
        ptx::load_shared(factors[s].steps[0], place_of(sums_values(), first_strip() + s, i));
      }
      warp_mma::accumulate<Config>(sums_, factors, rows.from_row(i * kStepDepth));
    }
  }

  u32 swap_space_;
  WarpShare<Config> share_;
  Accumulator<kSummedColumns> sums_[kStrips] = {};
};

}  // namespace attnjit::kernel::portable
