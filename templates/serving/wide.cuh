// The consumers for wide heads, as in latent attention. The output of 64 rows takes half of a
// multiprocessor's registers, so two warpgroups share its columns. The leader works out the
// weights, and hands them to the follower with the factors by which the output must shrink. It has
// few columns, and keeps most of Q in registers instead: from shared memory, a product as narrow as
// Q K^T takes half as long again.
//
//   leader    | S_j | softmax of S_j | P_j V_j | S_j+1 | softmax of S_j+1 | P_j+1 V_j+1 |
//   follower  |     | P_j-1 V_j-1    |                 | P_j V_j          |
//
// That is with `ping_pong`, and one more stage of values. Without, the follower starts on the
// weights at once. With latent attention, V_j is the first columns of K_j and is loaded once: the
// ring of values holds the follower's columns, and that of keys all the others.
#pragma once

#include "serving/epilogue.cuh"
#include "sm90/products.cuh"

namespace attnjit::kernel::serving {

// A warpgroup's columns of the output, in as many accumulators as they need.
template <class Config, int kFirst, int kColumns>
class OwnOutput {
  static constexpr int kParts = accumulators_for(kColumns);
  static constexpr int kPartColumns = kColumns / kParts;
  using Values = sm90::SharedTile<Config::kBlockN, kPartColumns>;

 public:
  // Starts output = output * shrink + weights V. No product may be under way.
  template <class Weights>
  DEVICE void start(const DeferredShrink& shrink, bool is_empty, Weights& weights, u32 values) {
    if (!is_empty && shrink.matters()) {
      UNROLL for (auto& part : parts_) part.scale_rows(shrink.rows);
    }
    UNROLL for (int i = 0; i < kParts; ++i) {
      sm90::accumulate(parts_[i], is_empty, weights, Values{values + i * Values::kBytes});
    }
    ptx::wgmma_commit();
  }

  DEVICE void wait() {
    ptx::wgmma_wait<0>();
    UNROLL for (auto& part : parts_) ptx::pin(part.values);
  }

  DEVICE void store(const DecodeArguments& args, const WorkItem& item, int strip,
                    const RowTotals& totals) {
    UNROLL for (int i = 0; i < kParts; ++i) {
      store_item<Config>(args, item, strip, parts_[i], totals, kFirst + i * kPartColumns);
    }
  }

 private:
  Accumulator<kPartColumns> parts_[kParts] ANY_VALUE;
};

// A warpgroup's queries: their first columns in registers, and the rest in shared memory.
template <class Config>
class HeldQueries {
  static constexpr int kHeldSteps = Config::kHeldColumns / kStepDepth;

 public:
  DEVICE HeldQueries(const DecodeArguments& args, const WorkItem& item, int strip) {
    const Sequence& sequence = item.sequence;
    const auto rows = packed_rows_of<Config>(args.call, item, strip);
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const auto* const pairs = reinterpret_cast<const u32*>(row_address<Config::kEvenHeads>(
          args.q, sequence.batch, rows.at(r).head, sequence.queries.start + rows.at(r).query));
      const bool exists = sequence.queries.count > 0 && strip * kStripRows < item.rows;
      UNROLL for (int i = 0; i < 2 * kHeldSteps; ++i) {
        held_[i / 2][i % 2 * 2 + r] = exists ? pairs[4 * i + lane_in_quad()] : 0;
      }
    }
  }

  // Starts scores += Q K^T over some columns, which `keys` holds.
  template <int kFirstColumn, class Rest, int kColumns>
  DEVICE void multiply(Accumulator<Config::kBlockN>& scores, Rest rest,
                       sm90::SharedTile<Config::kBlockN, kColumns> keys) {
    UNROLL for (int step = 0; step < kColumns / kStepDepth; ++step) {
      if (const int own = kFirstColumn / kStepDepth + step; own < kHeldSteps) {
        ptx::wgmma<false>(scores.values, held_[own], keys.column_step(step), own > 0);
      } else {
        ptx::wgmma<false>(scores.values, rest.column_step(own - kHeldSteps), keys.column_step(step),
                          true);
      }
    }
  }

  DEVICE void fence() {
    ptx::pin(held_);
    ptx::wgmma_fence();
  }

  DEVICE void keep_alive() const { UNROLL for (const auto& step : held_) ptx::keep_alive(step); }

 private:
  u32 held_[kHeldSteps][4];
};

template <class Config>
class WideConsumer {
  using Memory = Storage<Config>;
  static constexpr int kCut = follower_columns(Config::kValueSize);

 public:
  DEVICE WideConsumer(const DecodeArguments& args, Memory storage, int warp)
      : args_(args),
        strip_(warp % sm90::kGroupWarps),
        items_(storage.queue()),
        queries_(storage.queries()),
        keys_(storage.keys()),
        values_(storage.values()),
        handover_(storage.handover()) {}

  DEVICE void lead() {
    for_each_item<kCut, Config::kValueSize - kCut>([&](auto& output) { return lead(output); });
  }

  DEVICE void follow() {
    for_each_item<0, kCut>([&](auto& output) { return follow(output); });
  }

 private:
  template <int kFirst, int kColumns, class Sum>
  DEVICE void for_each_item(Sum sum) {
    items_.wait();
    NO_UNROLL while (items_.tile().item().exists) {
      OwnOutput<Config, kFirst, kColumns> output;
      const RowTotals totals = sum(output);
      items_.next().wait();  // the producer has then said whether the sequence is broken
      output.store(args_, items_.tile().item(), strip_, totals);
      __syncwarp();  // every lane has read the item
      items_.release_if(true);
    }
  }

  template <class Output>
  DEVICE RowTotals lead(Output& output) {
    ItemScores<Config> blocks(args_, items_.tile(), strip_);
    HeldQueries<Config> query(args_, items_.tile().item(), strip_);
    Softmax<Config> softmax(args_.call.scale);
    softmax.clear();
    queries_.wait();
    NO_UNROLL for (bool is_first = true, more = true; more; is_first = false) {
      Accumulator<Config::kBlockN> scores ANY_VALUE;
      start_scores(query, scores);
      handover_.hand_over_if(Config::kPingPong && !is_first);
      ptx::wgmma_wait<0>();
      ptx::pin(scores.values);
      Config::kValuesInKeys ? values_.advance() : keys_.release_if(true);
      queries_.release_if(blocks.is_last());
      blocks.finish(scores);
      more = blocks.advance();
      DeferredShrink shrink;
      Operand<Config::kType, Config::kBlockN> weights;
      softmax.update(scores, weights, shrink, keep_weights, [] {});
      if (!Config::kValuesInKeys) values_.wait();
      output.start(shrink, is_first, weights,
                   Config::kValuesInKeys
                       ? keys_.tile().address
                       : values_.tile().address + sm90::tile_bytes(Config::kBlockN, kCut));

      handover_.wait_until_empty();
      const auto handed = handover_.tile().weights();
      const u32 own_lane = ptx::lane_read_afresh();
      UNROLL for (int i = 0; i < weights.kSteps; ++i) {
        write_step(weights.steps[i], own_lane, [&](int row, int half) {
          return handed.chunk(strip_ * kStripRows + row, 2 * i + half);
        });
      }
      ptx::store_shared(handover_.tile().factors(), shrink.rows[0], shrink.rows[1]);
      ptx::fence_async_proxy();
      handover_.hand_over_if(!Config::kPingPong || !more);
      output.wait();
      Config::kValuesInKeys ? keys_.release_if(true) : values_.release_if(true);
    }
    query.keep_alive();
    const RowTotals totals = softmax.totals();
    handover_.wait_until_empty();
    ptx::store_shared(handover_.tile().totals(), totals.row_max[0], totals.row_max[1]);
    ptx::store_shared(handover_.tile().totals() + 8, totals.sum[0], totals.sum[1]);
    ptx::store_shared(handover_.tile().factors(), __float_as_uint(totals.rounding));
    handover_.hand_over_if(true);
    return totals;
  }

  DEVICE void start_scores(HeldQueries<Config>& query, Accumulator<Config::kBlockN>& scores) {
    const auto rest = queries_.tile().rows(0);
    Config::kValuesInKeys ? values_.wait() : keys_.wait();
    query.fence();
    if constexpr (Config::kValuesInKeys) {
      query.template multiply<0>(scores, rest, values_.tile());
      keys_.wait();
      ptx::wgmma_fence();  // ptxas asks for one after the wait's loop
    }
    query.template multiply<(Config::kValuesInKeys ? kCut : 0)>(scores, rest, keys_.tile());
    ptx::wgmma_commit();
  }

  template <class Output>
  DEVICE RowTotals follow(Output& output) {
    const WorkItem& item = items_.tile().item();
    const int last = last_block_of<Config>(item);
    const int first = first_block_of<Config>(item);
    NO_UNROLL for (int key = last; key >= first; key -= Config::kBlockN) {
      values_.wait();
      handover_.wait();
      DeferredShrink shrink;
      ptx::load_shared(shrink.rows[0], shrink.rows[1], handover_.tile().factors());
      const auto weights = handover_.tile().weights();
      output.start(shrink, key == last, weights, values_.tile().address);
      output.wait();
      handover_.release_if(true);
      values_.release_if(true);
    }
    RowTotals totals;
    handover_.wait();
    ptx::load_shared(totals.row_max[0], totals.row_max[1], handover_.tile().totals());
    ptx::load_shared(totals.sum[0], totals.sum[1], handover_.tile().totals() + 8);
    totals.rounding = __uint_as_float(ptx::load_shared(handover_.tile().factors()));
    sm90::finish_reads();
    handover_.release_if(true);
    return totals;
  }

  const DecodeArguments& args_;
  int strip_;
  typename Memory::ItemQueue items_;
  typename Memory::QueryRing queries_;
  typename Memory::KeyRing keys_;
  typename Memory::ValueRing values_;
  typename Memory::HandoverRing handover_;
};

}  // namespace attnjit::kernel::serving
