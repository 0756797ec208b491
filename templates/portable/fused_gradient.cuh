// The portable backward for short keys, which all fit one resident tile. A block of the grid takes
// one split of a head's queries. For each block j of those, with c the scale:
//
//   delta = rowsum(dO * O)
//   S^T  = K Q^T             P^T  = exp(c S^T - LSE)           dV += P^T dO
//   dP^T = V dO^T            dS^T = P^T * (dP^T - delta)       dK += c dS^T Q
//   dQ   = c dS K
//
// Warps divide the keys for the middle two lines, leave dS^T in shared memory, and divide the
// queries for dQ, one barrier later:
//
//   first warps  | barrier | dQ of j-1  | barrier | own keys in j | barrier | dQ of j      | ...
//   last warps   | barrier | delta of j | barrier | own keys in j | barrier | delta of j+1 | ...
//
// These are the five products of FlashAttention-2's backward. Since one tile has all keys, a
// block's dQ is complete at once, and needs neither atomics nor an fp32 copy. delta needs no pass
// of its own.
#pragma once

#include "loops/fused.cuh"
#include "portable/gradient_step.cuh"

namespace attnjit::kernel::portable {

template <class Config>
class FusedGradient {
  static constexpr int kBlockN = Config::kBlockN;
  static constexpr int kStrips = Config::kStrips;
  static constexpr int kWarps = Config::kThreads / kWarpSize;
  static_assert(kBlockN <= Config::kThreads, "a thread works out the terms of one query at most");

 public:
  DEVICE explicit FusedGradient(const FusedGradientArguments& args)
      : args_(args), mainloop_(args.keys.mainloop), call_(mainloop_.call) {}

  DEVICE void run() {
    const QuerySplit<Config> split(args_, blockIdx.x);
    if (split.blocks_left > 0) process_split(split);
    UNROLL for (int s = 0; s < kStrips; ++s) {
      QuerySplit<Config>::template finish<Config::kThreads>(
          args_, blockIdx.x, threadIdx.x, s, (warp_ * kStrips + s) * kStripRows, sums_.qk[s],
          sums_.vo[s], storage_.epilogue_buffer(warp_));
    }
  }

 private:
  DEVICE void process_split(QuerySplit<Config> split) {
    storage_.load_tile(mainloop_, split.place);
    auto blocks = storage_.stream([this, ahead = split](u32 address) mutable {
      if (ahead.blocks_left == 0) return;
      load_block({address}, ahead.place);
      ahead.advance();
    });
    Place previous = split.place;
    NO_UNROLL for (bool first = true;; first = false) {
      const Stage<Config> stage{blocks.acquire()};  // whose barrier also completes the gradients
      blocks.refill();
      if (split.blocks_left > 0) write_own_terms(stage, split.place);
      if (!first) finish_queries(previous);
      if (split.blocks_left == 0) return;
      __syncthreads();  // the terms are written, and the gradients read
      process_block(stage, split.place);
      previous = split.place;
      split.advance();
    }
  }

  // The last threads take a query each, since the first warps have dQ to do.
  DEVICE static int own_query() { return int(threadIdx.x) - (Config::kThreads - kBlockN); }

  DEVICE static bool has_own_query(const Place& place) {
    return own_query() >= 0 && uses(place.sequence.queries, place.column + own_query());
  }

  DEVICE static u32 own_terms(const Stage<Config>& stage) {
    return stage.terms().address + own_query() * sizeof(RowTerms);
  }

  // A query's statistics wait where its terms will be.
  DEVICE void load_block(const Stage<Config>& stage, const Place& place) const {
    stage.load(mainloop_, place);
    stage.out().load(args_.out.view, source_of(call_, place, false, place.column));
    if (!has_own_query(place)) return;
    const char* const statistics = address(args_.rows.statistics, place.sequence.batch, place.head,
                                           place.column + own_query());
    ptx::copy_word(own_terms(stage), statistics, 4);
    ptx::copy_word(own_terms(stage) + 4, statistics + 4, 4);
  }

  DEVICE void write_own_terms(const Stage<Config>& stage, const Place& place) const {
    if (own_query() < 0) return;
    RowStatistics statistics{0, -infinity()};
    if (has_own_query(place)) {
      ptx::load_shared(statistics.row_max, statistics.log2_sum, own_terms(stage));
    }
    write_terms<Config>(args_, place, own_query(), statistics, stage.out(), stage.vo(),
                        own_terms(stage));
  }

  DEVICE void process_block(const Stage<Config>& stage, const Place& place) {
    const int first_key = warp_ * kStrips * kStripRows;
    const int keys = place.sequence.keys.count;
    if (first_key >= keys) return;
    const BlockMask<Config> mask(args_.keys.mainloop, place.sequence);
    const DropoutStream dropout = dropout_stream<Config>(call_, place);
    const int columns = min(kBlockN, place.sequence.queries.count - place.column);
    NO_UNROLL for (int column = 0; column < columns; column += kFusedStepColumns) {
      GradientStep<Config, kFusedStepColumns> step(stage, column);
      step.multiply_scores(storage_.qk().from_row(first_key));
      step.differentiate(call_, place, mask, warp_ * kStrips, storage_.vo().from_row(first_key),
                         dropout);
      sums_.add(step);
      UNROLL for (int s = 0; s < kStrips; ++s) {
        share_gradients<Config>(step.gradients[s], gradients_, first_key + s * kStripRows, keys,
                                column);
      }
    }
  }

  // dQ = dS K, a strip of queries for each warp.
  DEVICE void finish_queries(const Place& place) const {
    if (!args_.grad_q.data) return;
    const int rows = min(kBlockN, place.sequence.queries.count - place.column);
    NO_UNROLL for (int strip = warp_; strip * kStripRows < rows; strip += kWarps) {
      Accumulator<Config::kHeadSize> sums[1] = {};
      Residue<Config> residue(mainloop_, place);
      UNROLL for (int key = 0; key < Config::kBlockM; key += kStepDepth) {
        // Only the last strip can be empty.
        if (key + kStepDepth == Config::kBlockM && key >= place.sequence.keys.count) break;
        Operand<Config::kType, kStepDepth> factors[1];
        gradients_.read_left_transposed(factors[0].steps[0], key, strip);
        warp_mma::accumulate<Config>(sums, factors, storage_.qk().from_row(key));
        if (residue.matters()) residue.add(factors[0]);
      }
      store_query_gradient<Config>(args_, place, strip, sums[0], residue,
                                   storage_.epilogue_buffer(warp_));
    }
  }

  const FusedGradientArguments& args_;
  const MainloopArguments& mainloop_;
  const Call& call_;
  int warp_ = warp_index();
  Storage<Config> storage_;
  typename Storage<Config>::Gradients gradients_ = storage_.gradients();
  GradientSums<Config> sums_;
};

template <class Config>
DEVICE void fused_gradient(const FusedGradientArguments& args) {
  FusedGradient<Config>(args).run();
}

}  // namespace attnjit::kernel::portable
