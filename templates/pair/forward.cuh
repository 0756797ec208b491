// The forward kernel. It first tries a short cut with no reference, on which a score costs one
// multiply-add before its exponential. A warp whose sums then show that this lost or overflowed
// anything walks the blocks again, with the online softmax.
#pragma once

#include "output.cuh"
#include "pair/blocks.cuh"
#include "portable/strip.cuh"

namespace attnjit::kernel::pair {

template <class Config>
class Forward {
  static constexpr int kStrips = Config::kStrips;
  static constexpr int kEntries = Config::kWarpEntries;
  using Output = Accumulator<Config::kValueSize>;

  // The softmax takes so many of a block's columns at a time.
  struct Piece : Config {
    static constexpr int kBlockN = 32;
  };

 public:
  DEVICE explicit Forward(const ForwardArguments& args)
      : args_(args),
        call_(args.pipeline.call),
        share_(args.pipeline),
        blocks_(args.pipeline, share_) {}

  DEVICE void run() const {
    bool has_work = own_.has_work(share_);
    if (Config::kShortCut && args_.pipeline.pair.allows_short_cut) {
      if (threadIdx.x == 0) ptx::store_shared(blocks_.flag(), 0);
      has_work = !try_short_cut(has_work);
      if (has_work && lane() == 0) ptx::store_shared(blocks_.flag(), 1);
      __syncthreads();  // every warp has said whether it failed, and has read the stages
      if (ptx::load_shared(blocks_.flag()) == 0) return;
    }
    walk_with_softmax(has_work);
  }

 private:
  // Calls take(stage, queries) for each block, if the warp has work.
  template <class Take>
  DEVICE void walk(bool has_work, float masked_addend, Take take) const {
    blocks_.walk(masked_addend, [&](auto for_each_block) {
      const auto queries = own_rows(own_, [&](int entry) { return blocks_.resident(entry).qk(); });
      for_each_block([&](const Stage<Config>& stage) {
        if (has_work) take(stage, queries.entries);
      });
    });
  }

  // Returns whether the warp's rows are stored.
  DEVICE bool try_short_cut(bool has_work) const {
    Output output[kEntries][kStrips] = {};
    float sums[kEntries][kStrips][kThreadRows] = {};
    const float to_log2 = call_.changes.scale * kLog2E;
    const auto take = [&](const Stage<Config>& stage, const auto& queries) {
      UNROLL for (int column = 0; column < Config::kBlockN; column += kStepDepth) {
        Accumulator<kStepDepth> bias[kStrips];
        UNROLL for (int s = 0; s < kStrips; ++s) {
          stage.bias().read(bias[s], own_.strip(s), column);
          bias[s].scale_rows({kLog2E, kLog2E});
        }
        UNROLL for (int e = 0; e < kEntries; ++e) {
          // The tensor cores add the mask, as the products' first term.
          const auto block = stage.block(own_.entry(e));
          Accumulator<kStepDepth> products[kStrips];
          stage.addends(own_.entry(e)).read(products[0], column);
          UNROLL for (int s = 1; s < kStrips; ++s) products[s] = products[0];
          portable::multiply<Config>(products, queries[e], block.qk().from_row(column));
          Operand<Config::kType, kStepDepth> weights[kStrips];
          UNROLL for (int s = 0; s < kStrips; ++s) {
            UNROLL for (int i = 0; i < products[s].kValues; ++i) {
              float& x = products[s].values[i];
              x = scheduled_exp2<Config>(fmaf(x, to_log2, bias[s].values[i]), column / 2 + i);
            }
            products[s].add_rows_to(sums[e][s]);
            weights[s].take(products[s]);
          }
          portable::accumulate<Config>(output[e], weights, block.vo().from_row(column));
        }
      }
    };
    walk(has_work, args_.pipeline.pair.masked_product, take);
    if (!has_work) return true;

    bool all_right = true;
    UNROLL for (int i = 0; i < kEntries * kStrips; ++i) all_right &=
        is_in_range(output[i / kStrips][i % kStrips], sums[i / kStrips][i % kStrips]);
    if (!__all_sync(kAllLanes, all_right)) return false;
    store(output, [&](int e, int s) {
      constexpr float kReference = Softmax<Config>::kPlainReference;
      return RowTotals{{kReference, kReference}, {sums[e][s][0], sums[e][s][1]}};
    });
    return true;
  }

  // From the least sum on, nothing underflows that the online softmax would keep. False for a NaN.
  DEVICE static bool is_in_range(const Output& output, const float (&sums)[kThreadRows]) {
    float zero_if_finite = 0;
    UNROLL for (int i = 0; i < output.kValues; ++i) zero_if_finite =
        fmaf(output.values[i], 0, zero_if_finite);
    bool fits = zero_if_finite == 0;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const float sum = quad_sum(sums[r]);
      fits &= sum >= 0x1p-30f && sum <= 0x1p80f;
    }
    return fits;
  }

  DEVICE void walk_with_softmax(bool has_work) const {
    static_assert(kEntries <= 2);
    using Softmaxes = portable::StripSoftmaxes<Piece>;
    Softmaxes softmax[2] = {Softmaxes(call_.scale), Softmaxes(call_.scale)};
    Output output[kEntries][kStrips] = {};
    const auto take = [&](const Stage<Config>& stage, const auto& queries) {
      NO_UNROLL for (int column = 0; column < Config::kBlockN; column += Piece::kBlockN) {
        UNROLL for (int e = 0; e < kEntries; ++e) {
          const auto block = stage.block(own_.entry(e));
          Accumulator<Piece::kBlockN> scores[kStrips] = {};
          portable::multiply<Config>(scores, queries[e], block.qk().from_row(column));
          Accumulator<Piece::kBlockN> addends;
          stage.addends(own_.entry(e)).read(addends, column);
          Operand<Config::kType, Piece::kBlockN> weights[kStrips];
          UNROLL for (int s = 0; s < kStrips; ++s) {
            Accumulator<Piece::kBlockN> bias;
            stage.bias().read(bias, own_.strip(s), column);
            add_mask_and_bias<Config>(call_, scores[s], addends, bias);
            softmax[e][s].take_next(scores[s], weights[s], output[e][s],
                                    [](auto& /*pairs*/, int /*step*/) {});
          }
          portable::accumulate<Config>(output[e], weights, block.vo().from_row(column));
        }
      }
    };
    walk(has_work, call_.changes.masked_score, take);
    if (has_work) store(output, [&](int e, int s) { return softmax[e][s].totals(); });
  }

  template <class Totals>
  DEVICE void store(Output (&output)[kEntries][kStrips], Totals totals_of) const {
    UNROLL for (int e = 0; e < kEntries; ++e) {
      if (own_.entry(e) >= share_.entries) break;
      const Tile tile = share_.tile(own_.entry(e));
      UNROLL for (int s = 0; s < kStrips; ++s) {
        store_output<Config>(args_, tile, tile.row + own_.strip(s) * kWarpRows, output[e][s],
                             totals_of(e, s), blocks_.patch(own_.warp));
      }
    }
  }

  const ForwardArguments& args_;
  const Call& call_;
  Share<Config> share_;
  WarpShare<Config> own_;
  Blocks<Config> blocks_;
};

template <class Config>
DEVICE void forward(const ForwardArguments& args) {
  Forward<Config>(args).run();
}

}  // namespace attnjit::kernel::pair
