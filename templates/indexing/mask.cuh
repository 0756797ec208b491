// The band, which is the causal or sliding-window mask: which columns a row sees, which blocks a
// tile visits, and which of them need masking. Transposed, a band is still a band, so rows may be
// queries or keys.
#pragma once

#include "core/fragment.cuh"
#include "indexing/sequence.cuh"
#include "ptx/math.cuh"

namespace attnjit::kernel {

// The key on query 0's diagonal, from which the band's left and right reach count.
DEVICE int diagonal(const Band& band, const Sequence& sequence) {
  return band.bottom_right ? sequence.keys.count - sequence.queries.count : 0;
}

// The columns from `begin` up to `end`, which is not included.
struct Columns {
  int begin;
  int end;
};

// A side that is not bounded costs nothing.
template <bool kBoundedLow, bool kBoundedHigh>
class BandMask {
 public:
  DEVICE BandMask(const Band& band, const Sequence& sequence, bool key_rows)
      : rows_(rows_of(sequence, key_rows).count),
        columns_(columns_of(sequence, key_rows).count),
        low_(key_rows ? -diagonal(band, sequence) - band.right
                      : diagonal(band, sequence) - band.left),
        high_(key_rows ? band.left - diagonal(band, sequence)
                       : diagonal(band, sequence) + band.right) {}

  // What any of these rows sees. It begins at a multiple of 16, as dropout and TMA need.
  DEVICE Columns seen_by(int first_row, int rows) const {
    return {begin(first_row) & -16, first_row < rows_ ? end(min(first_row + rows, rows_) - 1) : 0};
  }

  // Whether the band reaches into so many rows and columns from this place on.
  DEVICE bool meets(const Place& place, int rows, int columns) const {
    const Columns seen = seen_by(place.row, rows);
    return place.column < seen.end && seen.begin < place.column + columns;
  }

  DEVICE bool shows_all(const Place& place, int rows, int columns) const {
    return place.column + columns <= end(place.row) &&
           (!kBoundedLow || begin(place.row + rows - 1) <= place.column);
  }

  DEVICE bool sees_any(int row) const { return u32(row) < u32(rows_) && begin(row) < end(row); }

  // Calls hide(r, j, is_hidden) for each of a thread's scores, unless the band shows them all.
  template <int kColumns, class Hide>
  DEVICE void for_each_hidden(const Place& warp, Hide hide) const {
    if (shows_all(warp, kStripRows, kColumns)) return;
    // Worked out ahead of the main loop, the rows' bounds would take registers that it needs.
    const int first_row = warp.row + ptx::lane_read_afresh() / 4;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const int row = first_row + 8 * r;
      const int from = kBoundedLow ? own_columns_before(begin(row) - warp.column) : 0;
      const int to = own_columns_before(end(row) - warp.column);
      // Tests of single bits compile to one instruction for several predicates; comparisons do not.
      UNROLL for (int j = 0; j < Accumulator<kColumns>::kOwnColumns; ++j) {
        u32 bits = ptx::low_bits(max(to - j / 32 * 32, 0));
        if (kBoundedLow) bits &= ~ptx::low_bits(max(from - j / 32 * 32, 0));
        hide(r, j, !(bits & 1u << j % 32));
      }
    }
  }

  DEVICE int begin(int row) const { return kBoundedLow ? max(row + low_, 0) : 0; }

  // Negative for rows well above the band.
  DEVICE int end(int row) const { return kBoundedHigh ? min(columns_, row + high_ + 1) : columns_; }

 private:
  int rows_;
  int columns_;
  int low_;  // row r sees columns r + low_ to r + high_
  int high_;
};

template <class Config, bool kKeyRows = Config::kKeyRows>
using Mask = BandMask<kKeyRows ? Config::kBoundedRight : Config::kBoundedLeft,
                      kKeyRows ? Config::kBoundedLeft : Config::kBoundedRight>;

// Sets the scores that a mask hides to `hidden`.
template <class AnyMask, int kColumns>
DEVICE void apply(const AnyMask& mask, Accumulator<kColumns>& scores, const Place& warp,
                  float hidden) {
  mask.template for_each_hidden<kColumns>(warp, [&](int r, int j, bool is_hidden) {
    if (is_hidden) scores.at(r, j) = hidden;
  });
}

}  // namespace attnjit::kernel
