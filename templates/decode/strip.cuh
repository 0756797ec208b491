// A warp's 16 rows of a tile, which mix queries and heads, from the queries to their scores.
#pragma once

#include "decode/byte_products.cuh"
#include "decode/split_scheduler.cuh"
#include "loops/split_kv/packed_rows.cuh"
#include "warp_mma/tensor_products.cuh"

namespace attnjit::kernel::decode {

template <class Config>
class Strip {
  using Share = ColumnShare<Config, Config::kHeadSize>;
  static constexpr bool kHasOneScale = Config::kBytes != Bytes::none && !Config::kTokenScales;
  static constexpr int kRowBytes = Config::kHeadSize * bytes_of(Config::kType);
  static constexpr bool kHasMask = Config::kBooleanMask || Config::kKeyMask;
  // Whether a score is a scaled product plus something that comes from memory, and a block is
  // narrow enough for the registers to hold that.
  static constexpr bool kReadsAhead = (Config::kBias || kHasMask) && !kIsNonlinear<Config> &&
                                      !Config::kFiniteKeyMask && Config::kBlockN <= 32;

 public:
  using Scores = Accumulator<Config::kBlockN>;

  static constexpr int kSteps = round_up(Share::kOwnColumns * bytes_of(Config::kType), 32) / 32;

  DEVICE Strip(const DecodeArguments& args, const Split& split, int index, int member)
      : call_(args.call),
        sequence_(split.sequence),
        rows_(call_, sequence_, split.first_row, split.key_head, split.rows, index) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      load_query(args.q, r, member);
      factors_[r] =
          (Config::kChangesScores ? 1 : call_.scale.sign) *
          (kHasOneScale ? split_kv::scale_of(args.key_scales, args, sequence_, rows_.at(r).head)
                        : 1);
    }
  }

  // Left to the first product, this wait would be in the loop, where it holds up page look-ups too.
  DEVICE void wait_for_queries() {
    const u32 ones = -call_.sequences.segments >> 31;  // which the compiler cannot know
    UNROLL for (int i = 0; i < 4 * kSteps; ++i) held[i / 4][i % 4] &= ones;
  }

  DEVICE void read_left(u32 (&words)[4], int /*row*/, int step) const {
    UNROLL for (int i = 0; i < 4; ++i) words[i] = held[step][i];
  }

  // In a team, over this member's columns.
  template <class Keys>
  DEVICE Scores multiply(const Keys& keys) const {
    Scores products[1] = {};
    if constexpr (kMultipliesBytes<Config>) {
      multiply_bytes<Config>(products[0], *this, keys);
    } else {
      warp_mma::multiply<Config>(products, *this, keys);
    }
    return products[0];
  }

  // What the bias and the masks make of products of zero. Loads wait for the copies that were
  // started before them, so a warp asks for this before it starts the next stage's.
  DEVICE Scores addends(int first_key) const {
    Scores zeros{};
    if (kReadsAhead) rows_.change_scores(zeros, first_key);
    if (kReadsAhead) ptx::pin(zeros.values);
    return zeros;
  }

  DEVICE void to_scores(Scores& products, Scores& addends, const Block<Config>& block,
                        int first_key) const {
    if (Config::kTokenScales)
      change_by_key(products, block.key_scales(), [](float a, float b) { return __fmul_rn(a, b); });
    if (kHasOneScale || factors_[0] != 1) products.scale_rows(factors_);
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      if constexpr (kReadsAhead) {
        const float scale = Config::kChangesScores ? call_.changes.scale : 1;
        UNROLL for (int j = 0; j < products.kOwnColumns; ++j) {
          const float addend = addends.at(r, j);
          const bool is_hidden = kHasMask && addend == -infinity();
          products.at(r, j) = is_hidden ? addend : fmaf(products.at(r, j), scale, addend);
        }
      } else {
        rows_.change_row(products, r, first_key);
      }
      // A list's entries past its end are holes.
      if (!Config::kKeyIndices) rows_.hide_in_row(products, r, first_key);
    }
    if (Config::kKeyIndices) {
      change_by_key(products, block.holes(),
                    [](float score, float hole) { return hole == 0 ? score : hole; });
    }
  }

  u32 held[kSteps][4];  // the queries

 private:
  DEVICE void load_query(const MatrixView& q, int r, int member) {
    const char* const row = row_address<Config::kEvenHeads>(
        q, sequence_.batch, rows_.at(r).head, sequence_.queries.start + rows_.at(r).query);
    constexpr int kWordBytes = sizeof(u32);
    constexpr bool kIsShuffled = kMultipliesBytes<Config>;
    const int first_step = Share::group(member, 0) * warp_mma::kStepBytes;
    const char* const own = row + first_step + lane_in_quad() * kWordBytes * (kIsShuffled ? 2 : 1);
    UNROLL for (int i = 0; i < 2 * kSteps; ++i) {
      const int step = Share::group(0, i / 2) * warp_mma::kStepBytes;
      // Only the last two steps can lie past the row's end.
      const bool is_in_row =
          i / 2 + 2 < kSteps || first_step + step + i % 2 * kChunkBytes < kRowBytes;
      const char* const word = own + step + i % 2 * (kIsShuffled ? kWordBytes : kChunkBytes);
      held[i / 2][i % 2 * 2 + r] =
          sequence_.queries.count > 0 && is_in_row ? *reinterpret_cast<const u32*>(word) : 0;
    }
  }

  const Call& call_;
  const Sequence& sequence_;
  split_kv::PackedRows<Config> rows_;
  float factors_[kThreadRows];
};

}  // namespace attnjit::kernel::decode
