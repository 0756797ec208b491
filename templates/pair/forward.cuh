// The pair forward, for small heads under a bias that many batch slices share. A consumer warpgroup
// owns 64 queries in one or more slices, and reads the bias once for all of those. A step is some
// keys of one slice. With c the scale:
//
//   S  = c Q K^T + key mask + bias          P  = exp(S - m)
//   l += rowsum(P)                          O += P V
//
// and a tile ends with O / l and LSE = m + log l. On the short cut, m is zero throughout
// (no_max_softmax.cuh), or the masked score where every key is masked (flat_softmax.cuh). redo.cuh
// repeats the tiles on which that fails with the online softmax below. Where the short cut's
// products are chained, it runs so:
//
//   producer        | TMA loads of Q, K, V and the bias; the key mask's addends ...
//   each warpgroup  | exponents of i | exponentials of i | round P_i | exponents of i+1 ...
//   its products    | P_i-1 V        | Q K^T of i+1                  | P_i V ...
//
// The roles and the rings are FlashAttention-3's. But exponentials and reads of the bias limit
// these kernels, not the tensor cores. So there is no ping-pong, up to four warpgroups run freely,
// and the short cut drops the running maximum.
#pragma once

#include "epilogue/output.cuh"
#include "pair/flat_softmax.cuh"
#include "pair/no_max_softmax.cuh"
#include "pair/redo.cuh"

namespace attnjit::kernel::pair {

template <class Config>
class OnlineSoftmax {
  static constexpr int kSlices = Config::kWarpSlices;
  using Scores = Accumulator<Config::kStepN>;

  struct OfStep : Config {
    static constexpr int kBlockN = Config::kStepN;
  };

 public:
  static constexpr bool kChained = false;  // it rescales the output, so no product may be under way
  static constexpr bool kHoldsTile = Config::kTileInRegisters && !Config::kShortCut;

  DEVICE OnlineSoftmax(const Call& call, Consumer<Config>& consumer, const Resident<Config>& tile)
      : call_(call),
        consumer_(consumer),
        queries_(tile.qk(), consumer.own),
        softmax_{Softmax<OfStep>(call.scale), Softmax<OfStep>(call.scale),
                 Softmax<OfStep>(call.scale), Softmax<OfStep>(call.scale)} {
    UNROLL for (int s = 0; s < kSlices; ++s) softmax_[s].clear();
  }

  DEVICE void multiply_scores(const Block<Config>& block, Step step) {
    queries_.multiply(products_, block.qk(), step);
  }

  DEVICE void multiply_values(const Block<Config>& /*block*/, Step /*step*/) {}

  DEVICE void read(const Block<Config>& block, Step step) {
    if (step.s == 0) bias_ = block.bias().read(consumer_.bias_lane, step.column);
    addends_ = block.extras().of_columns(consumer_.own.slice(step.s), step.column);
  }

  DEVICE void finish_scores(Step /*step*/) {
    ptx::pin(products_.values);
    scores_ = products_;
    add_mask_and_bias<Config>(call_, scores_, addends_, bias_.unpacked());
  }

  DEVICE void exponentiate(Step step) {
    ptx::pin(output_[step.s].values);
    softmax_[step.s].update(scores_, weights_, output_[step.s],
                            [](auto& /*pairs*/, int /*step*/) {});
  }

  DEVICE void make_factors(Step /*step*/) {}

  DEVICE void accumulate(const Block<Config>& block, Step step) {
    consumer_.accumulate(output_[step.s], weights_, block.vo(), step);
  }

  DEVICE void keep_alive() const { queries_.keep_alive(); }

  DEVICE bool store(const ForwardArguments& args, const WorkItem& item) {
    UNROLL for (int s = 0; s < kSlices; ++s) {
      ptx::pin(output_[s].values);
      if (consumer_.own.slice(s) >= item.slices) break;
      store_output<Config>(args, item.tile(args.mainloop, consumer_.own.slice(s)),
                           item.row + consumer_.own.row(), output_[s], softmax_[s].totals(),
                           consumer_.epilogue_buffer());
    }
    return true;
  }

 private:
  const Call& call_;
  Consumer<Config>& consumer_;
  OwnRows<Config, typename Resident<Config>::Qk, kHoldsTile> queries_;
  Softmax<OfStep> softmax_[4];
  PackedBias<Config> bias_;
  Scores addends_;
  Scores products_;
  Scores scores_;
  Operand<Config::kType, Config::kStepN> weights_;
  Accumulator<Config::kValueSize> output_[kSlices] = {};
};

template <class Config>
DEVICE void forward(const ForwardArguments& args) {
  const int keys = args.mainloop.call.sequences.keys;
  run_with_redo<Config, OnlineSoftmax<Config>>(
      args, keys, [&](auto& consumer, const WorkItem& item) {
        if constexpr (kHasFlatRows<Config>) {
          if (item.is_flat)
            return consumer.template process_tile<FlatSoftmax<Config>>(args, item, keys);
        }
        return consumer.template process_tile<NoMaxSoftmax<Config>>(args, item, keys);
      });
}

}  // namespace attnjit::kernel::pair
