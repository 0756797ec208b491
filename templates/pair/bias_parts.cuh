// Writes a batch split's part of the bias's gradient. helpers/add_groups.cuh adds the parts up.
#pragma once

#include "epilogue/store.cuh"
#include "pair/tiles.cuh"
#include "sm90/ping_pong.cuh"

namespace attnjit::kernel::pair {

template <class Config>
struct OfParts : Config {
  static constexpr Element kType = part_type(Config::kBiasType);
  static constexpr bool kEvenHeads = true;
  static constexpr bool kEpilogueBuffers = Config::kEpilogueBuffers && kType != Element::f32;
};

// For a strip of queries, from one key on.
template <class Config>
DEVICE Destination<OfParts<Config>> place_in_part(const MainloopArguments& mainloop,
                                                  const MatrixView& parts, const WorkItem& item,
                                                  int query, int key) {
  const SequenceLayout& lengths = mainloop.call.sequences;
  const int head = item.batch_split * mainloop.pair.heads.value + item.head;
  return {parts, item.outer, head, whole_entry(lengths, 0).queries, query, key, lengths.keys};
}

// The sums have a strip of keys as their rows, from `row` of the tile on, and a chunk of queries as
// their columns. Keys past the last go to the part's padding. A whole warpgroup must call this.
// Sums in 16 bits pass through the place of their own bias, so that lanes store whole lines.
template <class Config, int kStep, int kSteps>
DEVICE void store_transposed_part(Accumulator<kStep> (&sums)[kSteps],
                                  const MainloopArguments& mainloop, const MatrixView& parts,
                                  const WorkItem& item, int query, int row,
                                  BiasTile<Config, kChunkKeys> bias, u32 bias_lane) {
  constexpr Element kType = OfParts<Config>::kType;
  const int group_row = row & -sm90::kGroupRows;
  if (item.row + group_row >= mainloop.call.sequences.keys) return;
  const u32 own = ptx::lane_read_afresh();
  if constexpr (kType == Element::f32) {
    const auto to =
        place_in_part<Config>(mainloop, parts, item, query + own % 4 * 2, item.row + row + own / 4);
    UNROLL for (int j = 0; j < kSteps * kStep / 4; ++j) {
      const int column = j / 2 * 8 + j % 2;
      if (!owns(to.span, to.row + column)) continue;
      auto* const floats = reinterpret_cast<float*>(to.first + column * to.row_stride);
      UNROLL for (int r = 0; r < kThreadRows; ++r) {
        floats[8 * r] = sums[column / kStep].at(r, j % (kStep / 4));
      }
    }
  } else {
    UNROLL for (int step = 0; step < kSteps; ++step) {
      Operand<kType, kStep> pairs;
      pairs.convert(sums[step]);
      bias.write(bias_lane, step * kStep, pairs);
    }
    ptx::named_barrier_sync(sm90::group_barrier(row / sm90::kGroupRows), sm90::kGroupThreads);
    const int first = row % sm90::kGroupRows / 4 + own / 8;
    const int key = group_row + own % 8 * 8;
    const auto to = place_in_part<Config>(mainloop, parts, item, query + first, item.row + key);
    u32 chunks[kChunkKeys / kStripRows][4];
    UNROLL for (int i = 0; i < kChunkKeys; i += kStripRows) {
      ptx::load_shared(chunks[i / kStripRows],
                       bias.address + bias.chunk(first, key / 8) + i * bias.kRowBytes);
    }
    UNROLL for (int i = 0; i < kChunkKeys; i += kStripRows) {
      ptx::store_global_if(owns(to.span, to.row + i), to.first + i * to.row_stride,
                           chunks[i / kStripRows]);
    }
  }
}

}  // namespace attnjit::kernel::pair
