// A caller's block lists. They may hold anything. An index beyond the keys names no scores, and is
// skipped. A count beyond its row means that blocks are missing, so the tile's results become NaN.
#pragma once

#include "abi/sparse_arguments.h"
#include "core/fragment.cuh"
#include "core/view.cuh"

namespace attnjit::kernel {

DEVICE int* count_at(const BlockList& list, int batch, int head, int row) {
  return address<int>(list.counts, batch, 0, head, row);
}

DEVICE int* index_at(const BlockList& list, int batch, int head, int row, int place) {
  return reinterpret_cast<int*>(address(list.indices, batch, 0, head, row) +
                                place * list.indices.column_stride);
}

DEVICE bool overflows(const BlockList& list, int batch, int head, int row) {
  return list.counts.data && *count_at(list, batch, head, row) > list.width;
}

// A warp calls action(block of keys, place in the row) for one row of one list.
template <class Action>
DEVICE void for_each_index(const BlockLists& lists, bool is_partial, int batch, int head, int row,
                           Action action) {
  const BlockList& list = is_partial ? lists.partial : lists.full;
  const int count = list.width > 0 ? min(*count_at(list, batch, head, row), list.width) : 0;
  for (int place = lane(); place < count; place += kWarpSize) {
    const int block = *index_at(list, batch, head, row, place);
    if (u32(block) < u32(lists.key_blocks)) action(block, place);
  }
}

// The chains of one batch entry and head.
class Chains {
 public:
  DEVICE Chains(const BlockLists& lists, const BlockChains& chains, int batch, int head)
      : partial_width_(lists.partial.width), width_(lists.partial.width + lists.full.width) {
    const u64 plane = u64(batch % chains.batches) * chains.heads + head % chains.heads;
    firsts_ = chains.firsts + plane * lists.key_blocks * kChains;
    links_ = chains.links + plane * lists.query_blocks * width_;
  }

  // Indices join in any order, which no result depends on.
  DEVICE void add(int key_block, int row, bool is_partial, int place) const {
    const u32 position = row * width_ + (is_partial ? 0 : partial_width_) + place;
    links_[position] = atomicExch(&firsts_[key_block * kChains + row % kChains], position + 1);
  }

  // A warp calls action(block of queries, is_partial) for each index that names this block.
  template <class Action>
  DEVICE void for_each(int key_block, Action action) const {
    NO_UNROLL for (u32 next = firsts_[key_block * kChains + lane()]; next != 0;
                   next = links_[next - 1]) {
      action(int((next - 1) / width_), (next - 1) % width_ < partial_width_);
    }
  }

 private:
  u32 partial_width_;
  u32 width_;
  u32* firsts_;
  u32* links_;
};

}  // namespace attnjit::kernel
