// What main kernels read of a mask tensor, once helpers/sparse/summarise_mask.cuh has summarised
// it: which columns a tile must visit, and a bit for each score.
//
// An additive mask's finite addends only lower their keys. The summary counts a key as hidden where
// it is so far below the row's others that its weight is zero in f32, which takes a bound on the
// scores. Where that fails, or the mask has other addends than zero, a tile adds the mask itself.
#pragma once

#include "indexing/mask.cuh"
#include "sparse/mask_bits.cuh"

namespace attnjit::kernel {

// Of one strip or more, as in StripSummary.
struct Shown {
  int begin = 0x7fffffff;
  int end = 0;
  u32 cells = 0;
  bool has_values = false;

  DEVICE void include(const Shown& other) {
    *this = {min(begin, other.begin), max(end, other.end), cells | other.cells,
             has_values || other.has_values};
  }

  DEVICE void include_other_lanes() {
    NO_UNROLL for (int distance = 1; distance < kWarpSize; distance *= 2) {
      include({__shfl_xor_sync(kAllLanes, begin, distance),
               __shfl_xor_sync(kAllLanes, end, distance),
               __shfl_xor_sync(kAllLanes, cells, distance)});
    }
    has_values = __any_sync(kAllLanes, has_values);
  }
};

// A bit for each cell that these columns reach into.
DEVICE u32 cells_between(int begin, int end, int shift) {
  return bits_between(begin >> shift, ((end - 1) >> shift) + 1);
}

DEVICE u32 plane_of(const MaskSummary& summary, const Heads& heads, int batch, int head) {
  const u32 group = divide(head, heads.per_group);
  return batch * summary.batch_step + group * summary.group_step +
         (head - group * heads.per_group.value) * summary.head_step;
}

// How far below a row's other addends one must be, for its key to have no weight in this batch
// entry. The whole warp must ask.
DEVICE float least_gap(const MaskSummary& summary, int batch) {
  constexpr float kUnderflow = 256;  // in the exponent, with room for a stale row_max
  Magnitudes most{};
  NO_UNROLL for (int i = lane(); i < summary.scanners; i += kWarpSize) {
    const Magnitudes own = summary.magnitudes[batch * summary.scanners + i];
    most = {fmaxf(most.q, own.q), fmaxf(most.k, own.k)};
  }
  const float gap = warp_max(most.q) * warp_max(most.k) * summary.gap_per_product + kUnderflow;
  return fminf(gap, kGapBeyondScores);  // which also replaces a NaN
}

// Of a tile's rows, in its query heads from the place's up to `last_head`. The whole warp must ask.
template <class Config>
DEVICE Shown shown_to_tile(const MainloopArguments& mainloop, const Place& tile, int last_head) {
  const MaskSummary& summary = mainloop.summary;
  const Call& call = mainloop.call;
  const int keys = call.sequences.keys;
  if (Config::kAdditiveMask && summary.strips == 0) return {0, 0x7fffffff, ~0u, true};
  const int end_row = tile.row + Config::kBlockM;
  const bool reads_all = Config::kKeyRows || summary.strips == 1;
  const int first = reads_all ? 0 : max(tile.row, 0) / kStripRows;
  const int end = reads_all ? summary.strips : min(end_row / kStripRows, summary.strips);
  const float gap = Config::kAdditiveMask ? least_gap(summary, tile.sequence.batch) : 0;
  if (summary.group_step == 0 && summary.head_step == 0) last_head = tile.head;

  Shown shown;
  NO_UNROLL for (int head = tile.head; head <= last_head; ++head) {
    const StripSummary* const strips =
        summary.strip_summaries +
        u64(plane_of(summary, call.heads, tile.sequence.batch, head)) * summary.strips;
    NO_UNROLL for (int i = first + lane(); i < end; i += kWarpSize) {
      const StripSummary strip = strips[i];
      Shown own{strip.begin, strip.end, strip.cells, Config::kAdditiveMask && strip.has_values};
      if (Config::kAdditiveMask && strip.gap < gap) own = {0, keys, ~0u, true};
      if constexpr (Config::kKeyRows) {
        const bool meets = own.begin < end_row && tile.row < own.end &&
                           (own.cells & cells_between(tile.row, end_row, summary.key_cell_shift));
        const int begin = i * kStripRows;
        const int after = summary.strips == 1 ? call.sequences.queries : begin + kStripRows;
        own = meets ? Shown{begin, after, cells_between(begin, after, summary.query_cell_shift),
                            own.has_values}
                    : Shown();
      }
      shown.include(own);
    }
  }
  shown.include_other_lanes();
  return summary.skips_any ? shown : Shown{0, shown.end, ~0u, shown.has_values};
}

// A strip's words of mask bits, from its column on. A tile's blocks start at a whole word.
template <class Config, int kColumns, int kWords>
DEVICE void read_summarised_bits(u32 (&words)[kWords], const MainloopArguments& mainloop,
                                 const Place& warp) {
  constexpr bool kIsAligned = kColumns % kWordColumns == 0 && Config::kBlockN % kWordColumns == 0;
  const MaskLines& lines =
      Config::kKeyRows ? mainloop.summary.of_keys : mainloop.summary.of_queries;
  const u32 plane = plane_of(mainloop.summary, mainloop.call.heads, warp.sequence.batch, warp.head);
  const u32 strip = min(u32(warp.row) / kStripRows, lines.last_strip);
  const u32 line = plane * lines.plane_step + strip * lines.strip_step +
                   u32(warp.column) / kWordColumns * lines.word_step;
  const u32* const first = lines.words + u64(line) * kWarpSize + ptx::lane_read_afresh();
  const auto word = [&](int w) { return first[w * lines.word_step * kWarpSize]; };
  UNROLL for (int w = 0; w < kWords; ++w) {
    words[w] =
        kIsAligned ? word(w) : __funnelshift_r(word(w), word(w + 1), bits_before(warp.column));
  }
  if (kColumns % kWordColumns != 0) words[kWords - 1] &= ptx::low_bits(bits_before(kColumns));
}

}  // namespace attnjit::kernel
