// The consumers for wide heads, as in latent attention. The output of 64 rows takes half of a
// multiprocessor's registers, so two warpgroups each hold half of its columns. The first works out
// the weights, and hands them to the second with the factors by which the output must shrink:
//
//   warpgroup 0  | S_j | softmax of S_j | P_j V_j, left  | S_j+1 | softmax of S_j+1 |
//   warpgroup 1  |                      | P_j V_j, right |                          |
//
// With latent attention, V_j is the first columns of K_j, in the same stage.
#pragma once

#include "serving/epilogue.cuh"
#include "sm90/products.cuh"

namespace attnjit::kernel::serving {

template <class Config>
class WideConsumer {
  using Memory = Storage<Config>;
  static constexpr int kColumns = Config::kValueSize / 2;
  using OwnValues = sm90::SharedTile<Config::kBlockN, kColumns>;

 public:
  DEVICE WideConsumer(const DecodeArguments& args, Memory storage, int warp)
      : args_(args),
        strip_(warp % sm90::kGroupWarps),
        group_(warp / sm90::kGroupWarps),
        items_(storage.queue()),
        queries_(storage.queries()),
        keys_(storage.keys()),
        values_(storage.values()),
        handover_(storage.handover()) {}

  DEVICE void run() {
    items_.wait();
    NO_UNROLL while (items_.tile().item().exists) {
      const RowTotals totals = group_ == 0 ? lead() : follow();
      items_.next().wait();  // the producer has then said whether the sequence is broken
      store_item<Config>(args_, items_.tile().item(), strip_, output_, totals, group_ * kColumns);
      __syncwarp();  // every lane has read the item
      items_.release();
    }
  }

 private:
  // Stands in for the output, and notes by how much the softmax shrinks it.
  struct Shrink {
    float rows[kThreadRows] = {1, 1};

    DEVICE void scale_rows(const float (&factors)[kThreadRows]) {
      UNROLL for (int r = 0; r < kThreadRows; ++r) rows[r] *= factors[r];
    }
  };

  DEVICE RowTotals lead() {
    ItemScores<Config> blocks(args_, items_.tile(), strip_);
    Softmax<Config> softmax(args_.call.scale);
    softmax.clear();
    sm90::ResidentOperand<Config::kType, Config::kHeadSize, false> query;
    queries_.wait();
    NO_UNROLL for (bool is_first = true, more = true; more; is_first = false) {
      keys_.wait();
      query.multiply(scores_, queries_.tile().rows(0), keys_.tile());
      ptx::wgmma_commit();
      ptx::wgmma_wait<0>();
      ptx::pin(scores_.values);
      if (!Config::kValuesInKeys) keys_.release();
      if (blocks.is_last()) queries_.release();
      blocks.finish(scores_);
      more = blocks.advance();
      Shrink shrink;
      softmax.update(scores_, weights_, shrink, keep_weights);

      handover_.wait_until_empty();
      UNROLL for (int i = 0; i < weights_.kSteps; ++i) {
        ptx::store_shared(handover_.tile().chunk(i), weights_.steps[i]);
      }
      ptx::store_shared(handover_.tile().factors(), shrink.rows[0], shrink.rows[1]);
      hand_over();
      add_values(shrink, is_first);
    }
    const RowTotals totals = softmax.totals();
    handover_.wait_until_empty();
    ptx::store_shared(handover_.tile().chunk(0), totals.row_max[0], totals.row_max[1]);
    ptx::store_shared(handover_.tile().chunk(1), totals.sum[0], totals.sum[1]);
    ptx::store_shared(handover_.tile().factors(), __float_as_uint(totals.rounding));
    hand_over();
    return totals;
  }

  DEVICE void hand_over() {
    handover_.publish();
    handover_.advance();
  }

  DEVICE RowTotals follow() {
    const WorkItem& item = items_.tile().item();
    const int last = last_block_of<Config>(item);
    const int first = first_block_of<Config>(item);
    NO_UNROLL for (int key = last; key >= first; key -= Config::kBlockN) {
      keys_.wait();
      if (!Config::kValuesInKeys) keys_.release();
      handover_.wait();
      Shrink shrink;
      ptx::load_shared(shrink.rows[0], shrink.rows[1], handover_.tile().factors());
      UNROLL for (int i = 0; i < weights_.kSteps; ++i) {
        ptx::load_shared(weights_.steps[i], handover_.tile().chunk(i));
      }
      add_values(shrink, key == last);
      handover_.release();
    }
    RowTotals totals;
    handover_.wait();
    ptx::load_shared(totals.row_max[0], totals.row_max[1], handover_.tile().chunk(0));
    ptx::load_shared(totals.sum[0], totals.sum[1], handover_.tile().chunk(1));
    totals.rounding = __uint_as_float(ptx::load_shared(handover_.tile().factors()));
    sm90::finish_reads();
    handover_.release();
    return totals;
  }

  // output = output * shrink + weights V
  DEVICE void add_values(const Shrink& shrink, bool is_first) {
    if (!is_first && __any_sync(kAllLanes, shrink.rows[0] != 1 || shrink.rows[1] != 1))
      output_.scale_rows(shrink.rows);
    values_.wait();
    const u32 values = Config::kValuesInKeys ? keys_.tile().address : values_.tile().address;
    sm90::accumulate(output_, is_first, weights_, OwnValues{values + group_ * OwnValues::kBytes});
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(output_.values);
    Config::kValuesInKeys ? keys_.release() : values_.release();
  }

  const DecodeArguments& args_;
  int strip_;
  int group_;
  typename Memory::ItemQueue items_;
  typename Memory::QueryRing queries_;
  typename Memory::KeyRing keys_;
  typename Memory::ValueRing values_;
  typename Memory::HandoverRing handover_;
  Accumulator<Config::kBlockN> scores_ ANY_VALUE;
  Operand<Config::kType, Config::kBlockN> weights_ ANY_VALUE;
  Accumulator<kColumns> output_ ANY_VALUE;
};

}  // namespace attnjit::kernel::serving
