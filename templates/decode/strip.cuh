// A warp's 16 rows of a tile, which mix queries and heads, from their products to their scores.
#pragma once

#include "decode/split_scheduler.cuh"
#include "scores/score_changes.cuh"

namespace attnjit::kernel::decode {

// Packed GQA: row = query * gqa_ratio + the head's place among those of its key head.
struct PackedRow {
  int query;
  int head;
};

DEVICE PackedRow packed_row(const Call& call, const Split& split, int row) {
  const Divisor& group = call.heads.gqa_ratio;
  const int query = divide(split.first_row + row, group);
  return {query, int(split.first_row + row + (split.key_head - query) * group.value)};
}

// One, if the call has no such scales.
DEVICE float scale_of(const StridedView& scales, const DecodeArguments& args, const Split& split,
                      int head) {
  if (!scales.data || split.sequence.queries.count == 0) return 1;
  return *address<float>(scales, args.key_heads, split.sequence.index,
                         divide(head, args.key_heads.gqa_ratio));
}

template <class Config>
class Strip {
  static constexpr bool kIsQuantised = Config::kBytes != Bytes::none;
  static constexpr int kRowBytes = Config::kHeadSize * bytes_of(Config::kType);
  static constexpr bool kHasMask = Config::kBooleanMask || Config::kKeyMask;
  // Whether a score is a scaled product plus something that comes from memory.
  static constexpr bool kReadsAhead =
      (Config::kBias || kHasMask) && !kIsNonlinear<Config> && !Config::kFiniteKeyMask;

 public:
  using Scores = Accumulator<Config::kBlockN>;

  static constexpr int kSteps = round_up(kRowBytes, 32) / 32;

  // Rows past the tile's end repeat its last.
  DEVICE Strip(const DecodeArguments& args, const Split& split, int index)
      : call_(args.call), sequence_(split.sequence) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      rows_[r] = packed_row(call_, split, min(index * kStripRows + row_in_warp(r), split.rows - 1));
      load_query(args.q, r);
      factors_[r] = (Config::kChangesScores ? 1 : call_.scale.sign) *
                    (kIsQuantised ? scale_of(args.key_scales, args, split, rows_[r].head) : 1);
    }
  }

  DEVICE void read_left(u32 (&words)[4], int /*row*/, int step) const {
    UNROLL for (int i = 0; i < 4; ++i) words[i] = held[step][i];
  }

  // What the bias and the masks make of products of zero. Loads wait for the copies that were
  // started before them, so a warp asks for this before it starts the next stage's.
  DEVICE Scores addends(int first_key) const {
    Scores zeros{};
    UNROLL for (int r = 0; r < kThreadRows && kReadsAhead; ++r) change_row(zeros, r, first_key);
    if (kReadsAhead) ptx::pin(zeros.values);
    return zeros;
  }

  DEVICE void to_scores(Scores& products, Scores& addends, int first_key) const {
    if (kIsQuantised || factors_[0] != 1) products.scale_rows(factors_);
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const Place place = place_of(r, first_key);
      if constexpr (kReadsAhead) {
        const float scale = Config::kChangesScores ? call_.changes.scale : 1;
        UNROLL for (int j = 0; j < products.kOwnColumns; ++j) {
          const float addend = addends.at(r, j);
          const bool is_hidden = kHasMask && addend == -infinity();
          products.at(r, j) = is_hidden ? addend : fmaf(products.at(r, j), scale, addend);
        }
      } else if constexpr (Config::kChangesScores) {
        change_row(products, r, first_key);
      }
      const auto hide = [&](int own, int j, bool is_hidden) {
        if (own == r && is_hidden) products.at(r, j) = -infinity();
      };
      Mask<Config>(call_.band, sequence_, false)
          .template for_each_hidden<Config::kBlockN>(place, hide);
      if constexpr (Config::kMaskFunction) {
        UNROLL for (int j = 0; j < products.kOwnColumns; ++j) {
          hide(r, j,
               !Config::Functions::mask(call_.functions, sequence_.index, place.head,
                                        rows_[r].query, first_key + column_in_warp(j)));
        }
      }
    }
  }

  u32 held[kSteps][4];  // the queries

 private:
  // A strip of this row's head, placed so that its row r is this one. The other is dropped.
  DEVICE Place place_of(int r, int first_key) const {
    return {sequence_, rows_[r].head, rows_[r].query - row_in_warp(r), first_key};
  }

  DEVICE void change_row(Scores& products, int r, int first_key) const {
    for_each_changed_score<Config>(call_, place_of(r, first_key), NoStagedBias(), products,
                                   [&](int own, int j, float score, float /*derivative*/) {
                                     if (own == r) products.at(r, j) = score;
                                   });
  }

  DEVICE void load_query(const MatrixView& q, int r) {
    const char* const row = row_address<Config::kEvenHeads>(
        q, sequence_.batch, rows_[r].head, sequence_.queries.start + rows_[r].query);
    UNROLL for (int i = 0; i < 2 * kSteps; ++i) {
      const int byte = kIsQuantised ? i / 2 * 32 + i % 2 * 4 + lane_in_quad() * 8
                                    : i * kChunkBytes + lane_in_quad() * 4;
      const bool exists = sequence_.queries.count > 0 && i * kChunkBytes < kRowBytes;
      held[i / 2][i % 2 * 2 + r] = exists ? *reinterpret_cast<const u32*>(row + byte) : 0;
    }
  }

  const Call& call_;
  const Sequence& sequence_;
  PackedRow rows_[kThreadRows];
  float factors_[kThreadRows];
};

}  // namespace attnjit::kernel::decode
