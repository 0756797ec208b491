// Writes a warp's finished rows of a gradient. A row that sees nothing gets zeros, and one of a
// broken sequence NaN.
#pragma once

#include "epilogue/store.cuh"
#include "indexing/mask.cuh"
#include "indexing/tile_scheduler.cuh"
#include "scores/residue.cuh"

namespace attnjit::kernel {

template <class Config, bool kKeyRows = Config::kKeyRows>
class GradientOutput {
 public:
  DEVICE GradientOutput(const GradientArguments& args, const Tile& tile, int warp_row,
                        EpilogueBuffer buffer)
      : args_(args),
        tile_(tile),
        mask_(args.mainloop.call.band, tile.sequence, kKeyRows),
        row_(warp_row),
        buffer_(buffer) {}

  template <int kColumns>
  DEVICE void store_qk(const Accumulator<kColumns>& sums, int column = 0) const {
    if (is_split(args_.qk_parts)) return store_split(args_.qk_parts, sums, scale(), column);
    store(args_.qk, sums, scale(), column, Config::kHeadSize);
  }

  // With a store on each path, the sums change only as they are stored, and need no copy. Where a
  // row's columns come in slices, the first also corrects the row's delta. Of a split tile, the
  // first split has met all the blocks.
  template <int kColumns, class Residue>
  DEVICE void store_qk(const Accumulator<kColumns>& sums, const Residue& residue,
                       int column = 0) const {
    if (!residue.matters() || tile_.split != 0) return store_qk(sums, column);
    const MainloopArguments& mainloop = args_.mainloop;
    const Place warp{tile_.sequence, tile_.head, row_, 0};
    if (is_split(args_.qk_parts)) {
      store_split(args_.qk_parts, residue.removed_from(sums, mainloop, warp, column), scale(),
                  column);
    } else {
      store(args_.qk, residue.removed_from(sums, mainloop, warp, column), scale(), column,
            Config::kHeadSize);
    }
    if (column == 0) residue.add_to_deltas(mainloop, warp);
  }

  template <int kColumns>
  DEVICE void store_vo(const Accumulator<kColumns>& sums, int column = 0) const {
    const float factor = args_.mainloop.call.dropout.kept_scale;
    if (is_split(args_.vo_parts)) return store_split(args_.vo_parts, sums, factor, column);
    store(args_.vo, sums, factor, column, Config::kValueSize);
  }

  // The sums are still spread over the quad.
  DEVICE void store_sums(const float (&sums)[kThreadRows]) const {
    const Span span = rows_of(tile_.sequence, kKeyRows);
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const int own = row_ + row_in_warp(r);
      const float sum = quad_sum(sums[r]);
      if (!owns(span, own) || lane_in_quad() != 0) continue;
      *address<float>(args_.sums, tile_.sequence.batch, tile_.head, span.start + own) =
          tile_.sequence.is_broken ? not_a_number()
          : mask_.sees_any(own)    ? sum
                                   : 0;
    }
  }

  // The sums are those from `column` on, of `size` columns in all.
  template <int kColumns>
  DEVICE void store(const MatrixView& view, const Accumulator<kColumns>& sums, float factor,
                    int column, int size) const {
    if (!view.data) return;
    store_rows<Config>(sums, row_factors(factor),
                       Destination<Config>(view, tile_.sequence.batch, tile_.head,
                                           rows_of(tile_.sequence, kKeyRows), row_, column, size),
                       buffer_);
  }

 private:
  DEVICE static bool is_split(const RowView& parts) { return Config::kMaySplit && parts.data; }
  DEVICE float scale() const { return args_.mainloop.call.changes.scale; }

  DEVICE RowFactors row_factors(float factor) const {
    if (tile_.sequence.is_broken) return {{not_a_number(), not_a_number()}, {}};
    return {{factor, factor},
            {!mask_.sees_any(row_ + row_in_warp(0)), !mask_.sees_any(row_ + row_in_warp(1))}};
  }

  template <int kColumns>
  DEVICE void store_split(const RowView& parts, const Accumulator<kColumns>& sums, float factor,
                          int column) const {
    store_part(sums, row_factors(factor), parts, tile_.sequence.batch,
               part_of(args_.mainloop.splits, tile_), rows_of(tile_.sequence, kKeyRows), row_,
               column);
  }

  const GradientArguments& args_;
  const Tile& tile_;
  Mask<Config, kKeyRows> mask_;
  int row_;
  EpilogueBuffer buffer_;
};

}  // namespace attnjit::kernel
