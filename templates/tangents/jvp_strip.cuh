// The JVP of a warp's 16 queries. It has the forward's output and statistics, and so needs no
// online softmax. L' is known only at the end, so the loop subtracts some centre m from each row's
// U:
//
//   O' = sum D P (U - m) V + sum D P V' - (L' - m) O
//
// Any m gives the same result. But trained keys have a common part, which can make all of a row's U
// large, and their rounding would then swamp what is left. So m is the weighted mean of the row's
// first block. O is multiplied by the sum of the *rounded* factors, so that their errors meet only
// V - O. That is nothing for a key which has all the weight.
#pragma once

#include "epilogue/gradient_output.cuh"
#include "scores/statistics.cuh"
#include "tangents/score_tangents.cuh"

namespace attnjit::kernel {

template <class Config>
class JvpStrip {
  static constexpr int kColumns = Config::kBlockN;
  using Factor = Operand<Config::kType, kColumns>;

  // The centre may still move while a row has met less than this share of its keys' weight. What it
  // had added by then is off by that share times the move, which is below the type's rounding.
  static constexpr float kNegligibleShare = Config::kType == Element::f32 ? 0x1p-26f : 0x1p-16f;

 public:
  DEVICE JvpStrip(const TangentArguments& args, const Place& warp)
      : args_(args), call_(args.side.mainloop.call), dropout_(dropout_stream<Config>(call_, warp)) {
    RowTerms terms[kThreadRows];
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const RowStatistics own = statistics(warp, r);
      terms[r] = terms_of(own, call_.scale, 0);
      slack_[r] = own.log2_sum == -infinity() ? 0 : kNegligibleShare * least_key_weight(warp, own);
    }
    terms_ = TermsOfRows(terms);
  }

  template <class AnyMask, class Block>
  DEVICE void differentiate(const Place& warp, const AnyMask& mask, bool /*starts_head*/,
                            const Block& /*block*/, const TangentProducts<kColumns>& products,
                            TangentFactors<Config>& factors) {
    WeightsAndTangents<Config> block(call_, args_.tangents.bias, warp, mask, terms_,
                                     terms_.has_offsets(), products);
    if (__any_sync(kAllLanes, fmaxf(slack_[0], slack_[1]) > 0)) move_centres(block);
    Accumulator<kColumns> centred;
    UNROLL for (int i = 0; i < centred.kValues; ++i) {
      centred.values[i] = block.weights.values[i] * (block.tangents.values[i] - centre_[i / 2 % 2]);
    }
    centred.add_rows_to(sum_);
    factors.weights.convert(block.weights);
    factors.weight_tangents.convert(centred);
    factors.weight_tangents.add_rows_to(rounded_sum_);
    UNROLL for (int step = 0; step < Factor::kSteps && Config::kDropout; ++step) {
      dropout_.drop(call_.dropout, factors.weights.steps[step], warp, step);
      dropout_.drop(call_.dropout, factors.weight_tangents.steps[step], warp, step);
    }
  }

  DEVICE void store(const Tile& tile, int warp_row, const TangentSums<Config>& sums,
                    EpilogueBuffer buffer) const {
    const Place warp{tile.sequence, tile.head, warp_row, 0};
    const Span& queries = tile.sequence.queries;
    Accumulator<Config::kValueSize> tangent = sums.vo;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const int row = warp_row + row_in_warp(r);
      const bool is_empty = statistics(warp, r).log2_sum == -infinity() || !uses(queries, row);
      const float of_sink = sink_term(warp, r);
      const float lse_tangent = centre_[r] + (quad_sum(sum_[r]) + of_sink);
      if (args_.lse_tangent.data && owns(queries, row) && lane_in_quad() == 0) {
        *address<float>(args_.lse_tangent, tile.sequence.batch, tile.head, queries.start + row) =
            tile.sequence.is_broken ? not_a_number()
            : is_empty              ? 0
                                    : lse_tangent;
      }
      subtract_output(tangent, warp, r, quad_sum(rounded_sum_[r]) + of_sink);
    }
    GradientOutput<Config>(args_.side, tile, warp_row, buffer)
        .store(args_.side.vo, tangent, 1, 0, Config::kValueSize);
  }

 private:
  DEVICE static int stored_row(const Place& warp, int r) {
    return nearest_row(warp.sequence.queries, warp.row + row_in_warp(r));
  }

  DEVICE RowStatistics statistics(const Place& warp, int r) const {
    return *address<RowStatistics>(args_.statistics, warp.sequence.batch, warp.head,
                                   stored_row(warp, r));
  }

  DEVICE void move_centres(WeightsAndTangents<Config>& block) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      float weight = 0;
      float moment = 0;
      UNROLL for (int j = 0; j < block.weights.kOwnColumns; ++j) {
        weight += block.weights.at(r, j);
        moment = fmaf(block.weights.at(r, j), block.tangents.at(r, j), moment);
      }
      weight = quad_sum(weight);
      moment = quad_sum(moment);
      if (slack_[r] > 0 && weight > 0) centre_[r] = moment * ptx::reciprocal(weight);
      slack_[r] -= weight;
    }
  }

  // Beside a sink, the keys' weight is a difference that may cancel. Too low a guess only stops the
  // centre sooner.
  DEVICE float least_key_weight(const Place& warp, const RowStatistics& row) const {
    if (!call_.sinks.data) return 1;
    const float sink = sink_of(call_.sinks, call_.heads, warp.head);
    return fmaxf(1 - 0x1p-12f - sink_share(row, call_.scale, sink), 0x1p-100f);
  }

  // The sink's term of L' - m.
  DEVICE float sink_term(const Place& warp, int r) const {
    if (!call_.sinks.data) return 0;
    const float sink = sink_of(call_.sinks, call_.heads, warp.head);
    if (sink == -infinity()) return 0;
    const float tangent =
        args_.sink_tangents.data ? sink_of(args_.sink_tangents, call_.heads, warp.head) : 0;
    return sink_share(statistics(warp, r), call_.scale, sink) * (tangent - centre_[r]);
  }

  DEVICE void subtract_output(Accumulator<Config::kValueSize>& sums, const Place& warp, int r,
                              float factor) const {
    constexpr Element kType = kResultType<Config>;
    const char* const row = row_address<Config::kEvenHeads>(args_.out, warp.sequence.batch,
                                                            warp.head, stored_row(warp, r));
    const auto element = [&](int j) {
      if constexpr (Config::kAligned && Config::kValueSize % 8 == 0) {
        const auto* const pairs = reinterpret_cast<const Pair<kType>*>(row);
        return ptx::unpack<kType>(pairs[column_in_warp(j) / 2], j % 2);
      } else {
        const int column = min(column_in_warp(j), Config::kValueSize - 1);
        return load_element(kType, row + column * args_.out.column_stride);
      }
    };
    UNROLL for (int j = 0; j < sums.kOwnColumns; ++j) {
      const float kept = sums.at(r, j) * (Config::kDropout ? call_.dropout.kept_scale : 1);
      sums.at(r, j) = fmaf(-factor, element(j), kept);
    }
  }

  const TangentArguments& args_;
  const Call& call_;
  DropoutStream dropout_;
  TermsOfRows terms_;
  float centre_[kThreadRows] = {};
  float slack_[kThreadRows];     // the weight that a row may yet meet before its centre is fixed
  float sum_[kThreadRows] = {};  // of P (U - m), over this thread's columns
  float rounded_sum_[kThreadRows] = {};
};

}  // namespace attnjit::kernel
