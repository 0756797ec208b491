// The end of a work item. A warp finishes its rows if it had all their keys, and otherwise leaves
// their partial results for the merge.
#pragma once

#include "epilogue/output.cuh"
#include "loops/split_kv/split_result.cuh"
#include "serving/item_scores.cuh"

namespace attnjit::kernel::serving {

// A thread's row r in 16 bits. Neighbouring lanes swap pairs, so that a quad fills whole sectors.
template <Element kType, int kColumns>
DEVICE void store_row(char* row, bool exists, const Accumulator<kColumns>& output,
                      const RowFactors& factors, int r) {
  const bool is_odd = lane() % 2;
  auto* const own = reinterpret_cast<split_kv::TwoPairs*>(row) + lane_in_quad() / 2 + 2 * is_odd;
  UNROLL for (int step = 0; step < kColumns / kStepDepth; ++step) {
    const u32 left = scaled_pair<kType>(output, factors, 4 * step + r);
    const u32 right = scaled_pair<kType>(output, factors, 4 * step + 2 + r);
    const u32 other = __shfl_xor_sync(kAllLanes, is_odd ? left : right, 1);
    if (exists) own[4 * step] = {is_odd ? other : left, is_odd ? right : other};
  }
}

// `output` holds the columns from `column` on. Whoever has the first also writes the rows' totals.
template <class Config, int kColumns>
DEVICE void store_item(const DecodeArguments& args, const WorkItem& item, int strip,
                       Accumulator<kColumns>& output, const RowTotals& totals, int column = 0) {
  if (strip * kStripRows >= item.rows) return;
  const Sequence& sequence = item.sequence;
  const auto rows = packed_rows_of<Config>(args.call, item, strip);
  const bool is_split = item.splits > 1;
  const u32 sequence_rows = sequence.queries.slots * args.call.heads.gqa_ratio.value;
  RowFactors factors;
  char* destinations[kThreadRows];
  bool exists[kThreadRows];
  UNROLL for (int r = 0; r < kThreadRows; ++r) {
    const int row = strip * kStripRows + row_in_warp(r);
    exists[r] = row < item.rows && sequence_rows > 0;
    const bool leads = exists[r] && column == 0 && lane_in_quad() == 0;
    const auto [query, head] = rows.at(r);
    const split_kv::OutputRow to{sequence.batch, head, sequence.queries.start + query,
                                 sequence.queries.count > 0,
                                 Config::kBytes == Bytes::none
                                     ? 1
                                     : split_kv::scale_of(args.value_scales, args, sequence, head)};
    const float sum = quad_sum(sequence.is_broken ? not_a_number() : totals.sum[r]);
    const split_kv::SplitTotals own{totals.row_max[r],
                                    Softmax<Config>::unscaled(sum, args.call.scale)};
    factors.empty[r] = sum == 0;
    factors.factor[r] = normaliser<Config::kType>(output, r, totals.normaliser(r, sum));

    const u32 first_slot =
        item.first_slot + (item.key_head * sequence_rows + item.first_row + row) * item.splits;
    if (is_split) {
      if (leads) *split_kv::totals_in(args, first_slot + item.split) = own;
      factors.factor[r] /= 2;
      destinations[r] =
          reinterpret_cast<char*>(split_kv::half_output_in(args, first_slot + item.split, column));
    } else {
      factors.factor[r] *= split_kv::finish_totals(args, to, own, leads) / 2;
      destinations[r] = row_address<Config::kEvenHeads>(args.out, to.batch, to.head, to.row) +
                        column * bytes_of(kResultType<Config>);
    }
    if (item.has_splits && item.split == 0 && leads) {
      args.split_kv.rows[(to.batch * args.queries.value + to.row) * args.heads.value + to.head] = {
          is_split ? item.splits : 0, first_slot, first_slot + 1, to.value_scale};
    }
  }
  UNROLL for (int r = 0; r < kThreadRows; ++r) {
    if (!is_split && !Config::kF32Out) {
      store_row<Config::kType>(destinations[r], exists[r], output, factors, r);
    } else if (exists[r]) {
      auto* const pairs = reinterpret_cast<Pair<Element::f32>*>(destinations[r]) + lane_in_quad();
      UNROLL for (int j = 0; j < output.kOwnColumns; j += 2) {
        pairs[2 * j] = scaled_pair<Element::f32>(output, factors, j + r);
      }
    }
  }
}

}  // namespace attnjit::kernel::serving
