// The whole backward in one kernel, for keys that fit one tile. It takes five products and reads
// each tensor once.
//
// Keys are resident. As a block of queries streams past, warps add to their own rows of dK and dV,
// and leave the scores' gradients in shared memory. Those are all that the block's dQ needs.
#pragma once

#include "portable/gradient_step.cuh"
#include "portable/partial_sums.cuh"
#include "statistics.cuh"

namespace attnjit::kernel::portable {

template <class Config>
class FusedGradient {
  static constexpr int kBlockN = Config::kBlockN;
  static constexpr int kStrips = Config::kStrips;
  static constexpr int kWarps = Config::kThreads / kWarpSize;
  static constexpr int kPieceColumns = 32;  // of a block, that a warp has in registers at a time
  static constexpr int kSumColumns =
      round_up(Config::kHeadSize, 8) + round_up(Config::kValueSize, 8);

  // Beside the usual storage there are the scores' gradients, and each stage has the output too.
  using Gradients = SharedTile<Config, Config::kBlockM, kBlockN>;
  using Output = typename Stage<Config>::Vo;
  static constexpr int kStageBytes = Stage<Config>::kBytes + Output::kBytes;
  static constexpr int kGradients = Storage<Config>::kStages + Config::kStages * kStageBytes;
  static_assert(kGradients + Gradients::kBytes == Config::kSharedBytes);
  static_assert(kBlockN <= Config::kThreads, "a thread works out the terms of one query at most");

 public:
  DEVICE explicit FusedGradient(const FusedGradientArguments& args)
      : args_(args),
        pipeline_(args.keys.pipeline),
        call_(pipeline_.call),
        index_(args.adds_parts ? blockIdx.x : blockIdx.x / args.parts),
        tile_{whole_entry(call_.sequences, index_ / args.key_heads), int(index_ % args.key_heads),
              0},
        mask_(call_.band, tile_.sequence, true) {}

  DEVICE void run() {
    if (args_.adds_parts) {
      NO_UNROLL for (int part = 0; part < args_.parts; ++part) {
        for_sums(index_ * args_.parts + part, [](auto& saved, auto& sums) {
          auto saved_sums = sums;
          saved.read(saved_sums);
          sums.add(saved_sums);
        });
      }
    } else {
      take_part(blockIdx.x % args_.parts);
    }
    if (args_.parts > 1 && !args_.adds_parts) {
      for_sums(blockIdx.x, [](auto& saved, auto& sums) { saved.write(sums); });
    } else {
      sums_.store(args_.keys, tile_, warp_ * kStrips, storage_.patch(warp_));
    }
  }

 private:
  // A part is a range of the blocks of all the tile's query heads.
  DEVICE void take_part(u32 part) {
    const u32 per_head = (tile_.sequence.queries.count + kBlockN - 1) / kBlockN;
    const u32 all = per_head * pipeline_.heads_per_tile;
    const u32 share = (all + args_.parts - 1) / args_.parts;
    const u32 first = min(part * share, all);
    const int count = min(share, all - first);
    Place place{tile_.sequence, int(tile_.head * pipeline_.heads_per_tile + first / per_head), 0,
                int(first % per_head * kBlockN)};
    if (count == 0) return;

    storage_.load_tile(pipeline_, place);
    auto blocks = stream_of<Config::kStages, kStageBytes>(
        storage_.base + Storage<Config>::kStages,
        [this, ahead = place, left = count](u32 address) mutable {
          if (left-- <= 0) return;
          Stage<Config>{address}.load(pipeline_, ahead);
          output_of({address}).load(args_.rows.out, source_of(call_, ahead, false, ahead.column));
          load_own_statistics({address}, ahead);
          ahead = following(ahead);
        });
    Place previous = place;
    NO_UNROLL for (int i = 0;; ++i) {
      const Stage<Config> stage{blocks.take()};  // whose barrier also completes the gradients
      blocks.refill();
      if (i < count) write_terms(stage, place);
      if (i > 0) store_query_gradient(previous);
      if (i == count) return;
      __syncthreads();  // the terms are written, and the gradients read
      take_block(stage, place);
      previous = place;
      place = following(place);
    }
  }

  DEVICE static Place following(Place place) {
    place.column += kBlockN;
    if (place.column >= place.sequence.queries.count)
      place = {place.sequence, place.head + 1, 0, 0};
    return place;
  }

  DEVICE static Output output_of(const Stage<Config>& stage) {
    return {stage.address + Stage<Config>::kBytes};
  }

  // The last threads take a query each, since the first warps have dQ to do.
  DEVICE static int own_query() { return int(threadIdx.x) - (Config::kThreads - kBlockN); }

  DEVICE bool has_own_query(const Place& place) const {
    return own_query() >= 0 && uses(place.sequence.queries, place.column + own_query());
  }

  DEVICE static u32 own_terms(const Stage<Config>& stage) {
    return stage.terms().address + own_query() * sizeof(RowTerms);
  }

  // They wait where the terms will be. Without statistics, the first word is the LSE.
  DEVICE void load_own_statistics(const Stage<Config>& stage, const Place& place) const {
    if (!has_own_query(place)) return;
    const RowTermsArguments& rows = args_.rows;
    const auto at = [&](const RowView& view) {
      return address(view, place.sequence.batch, place.head, place.column + own_query());
    };
    if (rows.statistics.data) {
      ptx::copy_word(own_terms(stage), at(rows.statistics), 4);
      ptx::copy_word(own_terms(stage) + 4, at(rows.statistics) + 4, 4);
    } else {
      ptx::copy_word(own_terms(stage), at(rows.lse), 4);
    }
  }

  DEVICE void write_terms(const Stage<Config>& stage, const Place& place) const {
    const int own = own_query();
    if (own < 0) return;
    RowStatistics statistics{0, -infinity()};
    if (has_own_query(place)) {
      ptx::load_shared(statistics.reference, statistics.log2_sum, own_terms(stage));
      if (!args_.rows.statistics.data)
        statistics = statistics_of(statistics.reference, call_.scale);
    }
    float products[2] = {};
    UNROLL for (int i = 0; i < Output::kChunks; ++i) {
      u32 output[4];
      u32 gradient[4];
      ptx::load_shared(output, output_of(stage).chunk(own, i));
      ptx::load_shared(gradient, stage.vo().chunk(own, i));
      products[i % 2] = add_chunk_product<Config::kType>(products[i % 2], output, gradient);
    }
    const float grad_lse =
        read_grad_lse(args_.rows, statistics, place.sequence.batch, place.head, place.column + own);
    const RowTerms terms = terms_of(statistics, call_.scale, products[0] + products[1] - grad_lse);
    ptx::store_shared(own_terms(stage), {__float_as_uint(terms.base), __float_as_uint(terms.mean),
                                         __float_as_uint(terms.offset), 0});
  }

  DEVICE void take_block(const Stage<Config>& stage, const Place& place) {
    const int first_key = warp_ * kStrips * kWarpRows;
    const Span& keys = place.sequence.keys;
    if (first_key >= keys.count) return;
    const DropoutStream dropout = dropout_stream<Config>(call_, place);
    const int columns = min(kBlockN, place.sequence.queries.count - place.column);
    NO_UNROLL for (int column = 0; column < columns; column += kPieceColumns) {
      GradientStep<Config, kPieceColumns> step(stage, column);
      step.multiply_scores(storage_.qk().from_row(first_key));
      step.differentiate(call_, place, mask_, warp_ * kStrips, storage_.vo().from_row(first_key),
                         dropout);
      sums_.add(step);
      UNROLL for (int i = 0; i < kStrips * kPieceColumns / kStepDepth; ++i) {
        const int key = first_key + i % kStrips * kWarpRows;
        u32(&pairs)[4] = step.gradients[i % kStrips].steps[i / kStrips];
        // Nothing has masked the rows past the last key, and their gradients may be infinite.
        UNROLL for (int j = 0; j < 4; ++j) pairs[j] =
            key + row_in_warp(j % 2) < keys.count ? pairs[j] : 0;
        write_step(pairs, lane(), [&](int row, int half) {
          return gradients_.chunk(key + row, column / 8 + i / kStrips * 2 + half);
        });
      }
    }
  }

  // dQ = dS K, a strip of queries for each warp.
  DEVICE void store_query_gradient(const Place& place) const {
    if (!args_.grad_q.data) return;
    const int rows = min(kBlockN, place.sequence.queries.count - place.column);
    NO_UNROLL for (int strip = warp_; strip * kWarpRows < rows; strip += kWarps) {
      Accumulator<Config::kHeadSize> sums[1] = {};
      UNROLL for (int key = 0; key < Config::kBlockM; key += kStepDepth) {
        if (key + 2 * kStepDepth >= Config::kBlockM && key >= place.sequence.keys.count) break;
        Operand<Config::kType, kStepDepth> factors[1];
        gradients_.read_left_transposed(factors[0].steps[0], key, strip);
        accumulate<Config>(sums, factors, storage_.qk().from_row(key));
      }
      const Tile queries{place.sequence, place.head, place.column};
      GradientOutput<Config, false>(args_.keys, queries, place.column + strip * kWarpRows,
                                    storage_.patch(warp_))
          .store(args_.grad_q, sums[0], call_.changes.scale, 0, Config::kHeadSize);
    }
  }

  template <class Action>
  DEVICE void for_sums(u32 part, Action action) {
    PartialSums<Config> saved(pipeline_.partial_sums, part, kSumColumns);
    UNROLL for (int s = 0; s < kStrips; ++s) {
      action(saved, sums_.qk[s]);
      action(saved, sums_.vo[s]);
    }
  }

  const FusedGradientArguments& args_;
  const Pipeline& pipeline_;
  const Call& call_;
  u32 index_;  // of the batch entry and key head
  Tile tile_;
  Mask<Config> mask_;
  int warp_ = warp_index();
  Storage<Config> storage_;
  Gradients gradients_{storage_.base + kGradients};
  GradientSums<Config> sums_;
};

template <class Config>
DEVICE void fused_gradient(const FusedGradientArguments& args) {
  FusedGradient<Config>(args).run();
}

}  // namespace attnjit::kernel::portable
