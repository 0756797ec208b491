// Packed GQA: a tile's rows are a sequence's queries in all the heads that read one key head. So
// row = query * gqa_ratio + the head's place among those of its key head.
#pragma once

#include "abi/decode_arguments.h"
#include "scores/score_changes.cuh"

namespace attnjit::kernel::split_kv {

struct PackedRow {
  int query;
  int head;
};

DEVICE PackedRow packed_row(const Call& call, int key_head, int row) {
  const Divisor& group = call.heads.gqa_ratio;
  const int query = divide(row, group);
  return {query, int(row + (key_head - query) * group.value)};
}

// For a query head. One, if the call has no such scales.
DEVICE float scale_of(const StridedView& scales, const DecodeArguments& args,
                      const Sequence& sequence, int head) {
  if (!scales.data || sequence.queries.count == 0) return 1;
  return *address<float>(scales, args.key_heads, sequence.index,
                         divide(head, args.key_heads.gqa_ratio));
}

// A thread's two rows of a strip. The call and the sequence must outlive it.
template <class Config>
class PackedRows {
 public:
  // The tile has so many rows from `first_row` on. Those past its end repeat its last.
  DEVICE PackedRows(const Call& call, const Sequence& sequence, int first_row, int key_head,
                    int rows, int strip)
      : call_(call), sequence_(sequence) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      rows_[r] = packed_row(call, key_head,
                            first_row + min(strip * kStripRows + row_in_warp(r), rows - 1));
    }
  }

  DEVICE const PackedRow& at(int r) const { return rows_[r]; }

  // A strip of this row's head, placed so that its row r is this one. The other is dropped.
  DEVICE Place place_of(int r, int first_key) const {
    return {sequence_, rows_[r].head, rows_[r].query - row_in_warp(r), first_key};
  }

  // All of scores/score_changes.cuh. Without kChangesScores, the scale's sign is the caller's.
  template <int kColumns>
  DEVICE void change_scores(Accumulator<kColumns>& products, int first_key) const {
    UNROLL for (int r = 0; r < kThreadRows; ++r) change_row(products, r, first_key);
  }

  // Hides what lies outside the band or the sequence, and what a mask function hides.
  template <int kColumns>
  DEVICE void hide_band(Accumulator<kColumns>& scores, int first_key) const {
    UNROLL for (int r = 0; r < kThreadRows; ++r) hide_in_row(scores, r, first_key);
  }

  template <int kColumns>
  DEVICE void change_row(Accumulator<kColumns>& products, int r, int first_key) const {
    if constexpr (Config::kChangesScores || kReadsMasks<Config>) {
      for_each_changed_score<Config>(call_, place_of(r, first_key), NoStagedBias(), products,
                                     [&](int own, int j, float score, float /*derivative*/) {
                                       if (own == r) products.at(r, j) = score;
                                     });
    }
  }

  template <int kColumns>
  DEVICE void hide_in_row(Accumulator<kColumns>& scores, int r, int first_key) const {
    const auto hide = [&](int own, int j, bool is_hidden) {
      if (own == r && is_hidden) scores.at(r, j) = -infinity();
    };
    Mask<Config>(call_.band, sequence_, false)
        .template for_each_hidden<kColumns>(place_of(r, first_key), hide);
    if constexpr (Config::kMaskFunction) {
      UNROLL for (int j = 0; j < scores.kOwnColumns; ++j) {
        hide(r, j,
             !Config::Functions::mask(call_.functions, sequence_.index, rows_[r].head,
                                      rows_[r].query, first_key + column_in_warp(j)));
      }
    }
  }

 private:
  const Call& call_;
  const Sequence& sequence_;
  PackedRow rows_[kThreadRows];
};

}  // namespace attnjit::kernel::split_kv
