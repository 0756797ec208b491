// A block of keys and values in shared memory, and the part of it that one warp of a team reads.
#pragma once

#include "abi/decode_arguments.h"
#include "decode/layout.h"
#include "warp_mma/tile.cuh"

namespace attnjit::kernel::decode {

template <class Config>
constexpr Sizes kSizes{.element_bytes = bytes_of(Config::kType),
                       .head_size = Config::kHeadSize,
                       .value_size = Config::kValueSize,
                       .block_m = Config::kBlockM,
                       .block_n = Config::kBlockN,
                       .team = Config::kTeam,
                       .is_row_parallel = Config::kRowParallel,
                       .is_quantised = Config::kBytes != Bytes::none,
                       .has_values_in_keys = Config::kValuesInKeys,
                       .has_token_scales = Config::kTokenScales,
                       .has_key_indices = Config::kKeyIndices};

template <class Config>
constexpr Layout kLayout = layout_of(kSizes<Config>);

template <class Config>
constexpr int kStageKeys = kSizes<Config>.blocks() * Config::kBlockN;

// Whether the products read bytes, and so have the columns in the order of byte_products.cuh.
template <class Config>
constexpr bool kMultipliesBytes = Config::kBytes != Bytes::none && !kSizes<Config>.widens_stages();

template <class Config, int kColumns, bool kIsQuantised = Config::kBytes != Bytes::none>
using Matrix =
    warp_mma::SharedTile<Config, Config::kBlockN, stored_columns(kColumns, kIsQuantised)>;

template <class Config>
struct Block {
  static constexpr Layout kAt = kLayout<Config>;

  u32 address;

  DEVICE Block(u32 stage, int index) : address(stage + index * kAt.block_bytes) {}

  DEVICE Matrix<Config, Config::kHeadSize> keys() const { return {address}; }
  DEVICE Matrix<Config, Config::kValuesInKeys ? Config::kHeadSize : Config::kValueSize> values()
      const {
    return {address + kAt.values};
  }

  DEVICE u32 key_scales() const { return address + kAt.key_scales; }
  DEVICE u32 value_scales() const { return address + kAt.value_scales; }

  // Zero for a key, and otherwise the score that takes its place.
  DEVICE u32 holes() const { return address + kAt.holes; }
};

// Replaces each of a thread's scores by change(score, its key's float).
template <int kColumns, class Change>
DEVICE void change_by_key(Accumulator<kColumns>& scores, u32 floats, Change change) {
  UNROLL for (int j = 0; j < scores.kOwnColumns; j += 2) {
    float own[2];
    ptx::load_shared(own[0], own[1], floats + column_in_warp(j) * sizeof(float));
    UNROLL for (int i = 0; i < 2 * kThreadRows; ++i) {
      float& score = scores.at(i / 2, j + i % 2);
      score = change(score, own[i % 2]);
    }
  }
}

// The members of a team take a row's steps of 32 bytes in turn. Where those do not come out even,
// the last is read again, against queries of zero or for output that nobody stores.
template <class Config, int kColumns>
struct ColumnShare {
  static constexpr int kTeam = Config::kTeam;
  static constexpr int kAllSteps = Matrix<Config, kColumns, kMultipliesBytes<Config>>::kSteps;
  static constexpr int kSteps = round_up(kAllSteps, kTeam) / kTeam;
  static constexpr int kGroups = kMultipliesBytes<Config> ? 2 : 1;  // of 16 columns, in a step
  static constexpr int kOwnColumns = kTeam == 1 ? kColumns : kSteps * kGroups * kStepDepth;

  // Which of a row's groups is a member's so manyth.
  DEVICE static int group(int member, int own) {
    return (own / kGroups * kTeam + member) * kGroups + own % kGroups;
  }
};

template <class Share, class Whole>
struct MemberMatrix {
  static constexpr int kSteps = Share::kSteps;

  Whole whole;
  int member;

  DEVICE MemberMatrix from_row(int row) const { return {whole.from_row(row), member}; }

  DEVICE void read_right(u32 (&words)[4], int row, int step) const {
    line_of(step).read_right(words, row, within_line(step));
  }
  DEVICE void read_right_transposed(u32 (&words)[4], int row, int step) const {
    line_of(step).read_right_transposed(words, row, within_line(step));
  }

 private:
  // Whole lines are counted apart, so that they become constants in the addresses.
  static constexpr int kLineSteps = kSwizzleBytes / warp_mma::kStepBytes;

  DEVICE Whole line_of(int step) const {
    return {whole.address + step * Share::kTeam / kLineSteps * kSwizzleBytes};
  }

  DEVICE int within_line(int step) const {
    const int left = Share::kAllSteps - step * Share::kTeam;
    return step * Share::kTeam % kLineSteps +
           (left < Share::kTeam ? min(member, left - 1) : member);
  }
};

// A member's share of a matrix's first columns.
template <class Config, int kColumns, class Whole>
DEVICE auto share_of(const Whole& whole, int member) {
  if constexpr (Config::kTeam == 1) {
    return whole;
  } else {
    return MemberMatrix<ColumnShare<Config, kColumns>, Whole>{whole, member};
  }
}

}  // namespace attnjit::kernel::decode
