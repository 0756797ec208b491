// The forward of slices whose keys are all masked. If their rows are flat (flat_rows.cuh), the
// output is the mean of the values. This takes no exponentials, and only checks that every product
// and bias is small enough to round away.
#pragma once

#include "pair/slice_outputs.cuh"

namespace attnjit::kernel::pair {

template <class Config>
class FlatSoftmax {
  static constexpr int kSlices = Config::kWarpSlices;
  using Scores = Accumulator<Config::kStepN>;

 public:
  static constexpr bool kChained = true;
  static constexpr bool kHoldsTile = Config::kTileInRegisters;

  DEVICE FlatSoftmax(const Call& call, Consumer<Config>& consumer, const Resident<Config>& tile)
      : call_(call),
        consumer_(consumer),
        queries_(tile.qk(), consumer.own),
        bias_bound_(half_step_of(call.changes.masked_score)),
        product_bound_(0.999f * bias_bound_ * ptx::reciprocal(call.changes.scale)) {}

  DEVICE void read(const Block<Config>& block, Step step) {
    if (step.s == 0) bias_ = block.bias().read(consumer_.bias_lane, step.column);
  }

  DEVICE void multiply_scores(const Block<Config>& block, Step step) {
    queries_.multiply(products_, block.qk(), step);
  }

  DEVICE void multiply_values(const Block<Config>& /*block*/, Step /*step*/) {}

  DEVICE void finish_scores(Step step) {
    ptx::pin(products_.values);
    require_below(product_bound_, products_, 1u << step.s);
    if (Config::kBias && step.s == 0) require_below(bias_bound_, bias_.unpacked(), ~0u);
  }

  DEVICE void exponentiate(Step /*step*/) {}
  DEVICE void make_factors(Step /*step*/) {}

  DEVICE void accumulate(const Block<Config>& block, Step step) {
    const auto values =
        block.vo().template part<Config::kStepN>(consumer_.own.slice(step.s), step.column);
    ptx::pin(output_[step.s].values);
    ptx::wgmma_fence();
    UNROLL for (int i = 0; i < Config::kStepN / kStepDepth; ++i) {
      ptx::wgmma<true>(output_[step.s].values, ones(), values.row_step(i), true);
    }
  }

  DEVICE void keep_alive() const { queries_.keep_alive(); }

  // Returns whether this thread's scores were all the masked score, and its sums are finite.
  DEVICE bool store(const ForwardArguments& args, const WorkItem& item) {
    const float keys = call_.sequences.keys;
    const float weight = ptx::reciprocal(keys);
    SliceOutputs<Config> outputs(args, item, consumer_);
    UNROLL for (int s = 0; s < kSlices; ++s) {
      ptx::pin(output_[s].values);
      require_below(infinity(), output_[s], 1u << s);
      outputs.store(output_[s], {{weight, weight}, {}},
                    {call_.changes.masked_score, ptx::log2(keys)});
    }
    return (failed_ & consumer_.own.wanted(item)) == 0;
  }

 private:
  // A left factor in the 32-byte swizzle, with no distance between its groups of eight rows. In
  // registers, ptxas would copy equal words about while products read them.
  DEVICE u64 ones() const { return u64(3u << 30) << 32 | consumer_.storage.ones() / 16; }

  // Whatever is smaller than this leaves the negative score as it is.
  DEVICE static float half_step_of(float score) {
    return 0.5f * (__uint_as_float(__float_as_uint(score) - 1) - score);
  }

  // A NaN fails. Two chains, so that each comparison need not wait for the one before.
  template <int kColumns>
  DEVICE void require_below(float bound, const Accumulator<kColumns>& values, u32 slices) {
    bool below[2] = {true, true};
    UNROLL for (int i = 0; i < values.kValues; ++i) below[i % 2] &= fabsf(values.values[i]) < bound;
    if (!below[0] || !below[1]) failed_ |= slices;
    ptx::pin(failed_);
  }

  const Call& call_;
  Consumer<Config>& consumer_;
  OwnRows<Config, typename Resident<Config>::Qk, kHoldsTile> queries_;
  float bias_bound_;
  float product_bound_;
  u32 failed_ = 0;  // a bit for each of the warp's slices
  PackedBias<Config> bias_;
  Scores products_;
  Accumulator<Config::kValueSize> output_[kSlices] = {};
};

}  // namespace attnjit::kernel::pair
