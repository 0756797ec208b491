// The mask: which keys a query sees, which key blocks a tile visits, and which need masking.
#pragma once

#include "arguments.h"
#include "fragment.cuh"
#include "ptx/math.cuh"
#include "sequence.cuh"

namespace attnjit::kernel {

template <class Config>
class Mask {
 public:
  DEVICE Mask(const Band& band, const Sequence& sequence)
      : keys_(sequence.keys),
        reach_(band.right + (band.bottom_right ? sequence.keys - sequence.queries : 0)) {}

  // Tiles visit blocks from this one down to 0, so that those with an edge come first. A tile
  // that sees nothing still visits block 0, all hidden, and needs no path of its own.
  DEVICE int last_block(int tile_row) const {
    return u32(max(visible_keys(tile_row + Config::kBlockM - 1) - 1, 0)) / Config::kBlockN;
  }

  // Sets hidden scores to -inf, for the warp whose first row is `warp_row`.
  DEVICE void apply(Accumulator<Config::kBlockN>& scores, int warp_row, int block) const {
    const int first_key = block * Config::kBlockN;
    if (first_key + Config::kBlockN <= visible_keys(warp_row)) return;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const int visible = own_columns_before(visible_keys(warp_row + row_in_warp(r)) - first_key);
      // Tests of single bits compile to one instruction for several predicates; comparisons do not.
      UNROLL for (int j = 0; j < scores.kOwnColumns; ++j) {
        const u32 bits = ptx::low_bits(max(visible - j / 32 * 32, 0));
        if (!(bits & 1u << j % 32)) scores.at(r, j) = -infinity();
      }
    }
  }

 private:
  // Negative for rows well above the diagonal.
  DEVICE int visible_keys(int row) const {
    return Config::kBoundedRight ? min(keys_, row + reach_ + 1) : keys_;
  }

  int keys_;
  int reach_;
};

}  // namespace attnjit::kernel
