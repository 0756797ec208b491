// Where a sequence's keys lie among the slabs of abi/slabs.h.
#pragma once

#include "abi/slabs.h"
#include "indexing/sequence.cuh"

namespace attnjit::kernel {

template <class Config>
constexpr int kValueSlabRows = value_slab_rows(Config::kValueSize, Config::kInt8Scores);

// Of a row of Q or K. Tiles in shared memory count 16-bit elements, and take two bytes for one.
template <class Config>
constexpr int kHalvesInHead = Config::kEightBit ? byte_columns(Config::kHeadSize) / 2
                                                : Config::kHeadSize;

// A thread holds the weights of keys 2t, 2t + 1, 2t + 8 and 2t + 9 of every 16, and a product takes
// them for four neighbours. So values are stored in that order.
DEVICE int key_of_slot(int slot) {
  return slot / 16 * 16 + slot / 2 % 2 * 8 + slot % 16 / 4 * 2 + slot % 2;
}

// Each packed sequence leaves room for the partial slabs of those before it.
DEVICE int first_packed_slab(int start, int index) { return u32(start) / kSlabKeys + index; }

// The slab that starts at this key, if each has so many rows. Blocks past a sequence's end are all
// hidden, and get its last slab, since theirs were never written.
DEVICE Source slab_of(const Call& call, const Sequence& sequence, int key_head, int key, int rows) {
  const SequenceLayout& layout = call.sequences;
  int slab = u32(max(min(key, sequence.keys.count - 1), 0)) / kSlabKeys;
  if (layout.query_starts && !layout.is_paged)
    slab += first_packed_slab(sequence.keys.start, sequence.index);
  return {{0, (slab + 1) * rows, 0},
          slab * rows,
          key_head,
          layout.is_paged ? sequence.index : sequence.batch};
}

DEVICE Source slab_of(const Call& call, const Place& place, int rows) {
  return slab_of(call, place.sequence, divide(place.head, call.heads.gqa_ratio), place.column,
                 rows);
}

}  // namespace attnjit::kernel
