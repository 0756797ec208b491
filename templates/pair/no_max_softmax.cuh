// The forward's short cut: a softmax that subtracts no maximum, since bf16 weights have the range
// of f32. The tensor cores add the key mask, so a score costs one multiply-add before its
// exponential. The row sums then show whether anything underflowed or overflowed.
//
// The output's normaliser must be the sum of the weights as they were rounded; scores/softmax.cuh
// says why. Columns of ones beside the values give that, with no further instruction.
#pragma once

#include "pair/slice_outputs.cuh"
#include "scores/softmax.cuh"

namespace attnjit::kernel::pair {

template <class Config>
class NoMaxSoftmax {
  static constexpr int kSlices = Config::kWarpSlices;
  using Scores = Accumulator<Config::kStepN>;
  using Output = Accumulator<Config::kValueSize>;
  using OutputAndSums = Accumulator<columns_with_ones(Config::kValueSize)>;

 public:
  static constexpr bool kChained = Config::kChained;
  static constexpr bool kHoldsTile = Config::kTileInRegisters;

  DEVICE NoMaxSoftmax(const Call& call, Consumer<Config>& consumer, const Resident<Config>& tile)
      : consumer_(consumer),
        queries_(tile.qk(), consumer.own),
        to_log2_(call.changes.scale * kLog2E) {}

  DEVICE void read(const Block<Config>& block, Step step) {
    if (step.s == 0) packed_bias_ = block.bias().read(consumer_.bias_lane, step.column);
  }

  DEVICE void multiply_scores(const Block<Config>& block, Step step) {
    queries_.multiply(products_, block.qk(), step);
    consumer_.add_factors(products_, no_terms_.pairs, block, step);
  }

  DEVICE void multiply_values(const Block<Config>& /*block*/, Step /*step*/) {}

  DEVICE void finish_scores(Step step) {
    if (step.s == 0) bias_ = packed_bias_.in_log2();
    weights_ = exponents_of(products_, to_log2_, bias_);
  }

  DEVICE void exponentiate(Step step) {
    float(&weights)[Scores::kValues] = weights_.values;
    UNROLL for (int i = 0; i < Scores::kValues; ++i) {
      weights[i] = scheduled_exp2<Config>(weights[i], i);
    }
    UNROLL for (int i = 0; i < Scores::kValues; i += 2) {
      sums_[step.s][i / 2 % 2] += weights[i] + weights[i + 1];
    }
    ptx::pin(sums_[step.s]);
  }

  DEVICE void make_factors(Step /*step*/) {
    ptx::pin(weights_.values);
    factors_.convert(weights_);
    ptx::pin(factors_.steps);
  }

  DEVICE void accumulate(const Block<Config>& block, Step step) {
    const auto values = block.vo().template part<Config::kBlockN>(consumer_.own.slice(step.s), 0);
    ptx::pin(output_[step.s].values);
    ptx::pin(factors_.steps);
    ptx::wgmma_fence();
    UNROLL for (int i = 0; i < factors_.kSteps; ++i) {
      ptx::wgmma<true>(
          output_[step.s].values, factors_.steps[i],
          values.row_step_beside(step.column / kStepDepth + i, consumer_.storage.ones()), true);
    }
  }

  DEVICE void keep_alive() const {
    queries_.keep_alive();
    ptx::keep_alive(no_terms_.pairs);
  }

  // Returns whether what it stored for this thread is right.
  DEVICE bool store(const ForwardArguments& args, const WorkItem& item) {
    SliceOutputs<Config> outputs(args, item, consumer_);
    bool is_right = true;
    UNROLL for (int s = 0; s < kSlices; ++s) {
      ptx::pin(output_[s].values);
      const float sums[kThreadRows] = {quad_sum(sums_[s][0]), quad_sum(sums_[s][1])};
      const auto normaliser = [&](int r) {
        return ptx::reciprocal(output_[s].at(r, OutputAndSums::kOwnColumns - 1));
      };
      const RowFactors rows{{normaliser(0), normaliser(1)}, {}};
      Output output;
      UNROLL for (int i = 0; i < output.kValues; ++i) output.values[i] = output_[s].values[i];
      is_right &= u32(is_in_range(output, sums, rows)) | !outputs.is_wanted();
      outputs.store(output, rows, {0, ptx::log2(lane() % 2 ? sums[1] : sums[0])});
    }
    return is_right;
  }

 private:
  // Small weights must not make small values underflow. False for a NaN.
  DEVICE static bool is_in_range(Output& output, const float (&sums)[kThreadRows],
                                 const RowFactors& rows) {
    bool fits = true;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      float size = fabsf(output.at(r, 0));
      UNROLL for (int j = 1; j < output.kOwnColumns; ++j) size += fabsf(output.at(r, j));
      fits &= sums[r] >= 0x1p-30f;
      fits &= sums[r] >= 0x1p-12f || size >= 0x1p-100f;
      fits &= sums[r] <= 0x1p120f;
      fits &= size * rows.factor[r] < 0x1p127f;
    }
    return fits;
  }

  Consumer<Config>& consumer_;
  OwnRows<Config, typename Resident<Config>::Qk, Config::kTileInRegisters> queries_;
  float to_log2_;
  EqualRows no_terms_{kHighOne, 0};
  PackedBias<Config> packed_bias_;
  Scores bias_;
  Scores products_;
  Scores weights_;
  Operand<Config::kType, Config::kStepN> factors_;
  OutputAndSums output_[kSlices] = {};
  float sums_[kSlices][kThreadRows] = {};
};

}  // namespace attnjit::kernel::pair
