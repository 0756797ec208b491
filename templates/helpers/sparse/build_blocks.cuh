// From a mask function to block lists. A block writes one row of both, in ascending order.
#pragma once

#include "helpers/sparse/classify.cuh"
#include "helpers/sparse/lists.cuh"

namespace attnjit::kernel {

// A cell's bits.
constexpr u32 kShowsSome = 1;
constexpr u32 kHidesSome = 2;

// Asks only about the corners and the centre of each block.
template <class Config>
DEVICE void sample(const FunctionInputs& inputs, const MaskRows& rows, const Cells& cells) {
  NO_UNROLL for (int i = threadIdx.x; i < 5 * cells.count; i += kClassifyThreads) {
    const int cell = cells.first + i / 5;
    const int point = i % 5;
    const auto within = [&](int begin, int end, bool at_end) {
      return point == 4 ? begin + (end - begin) / 2 : at_end ? end - 1 : begin;
    };
    const int begin = cell * rows.cell_columns;
    const bool shows = Config::Functions::mask(
        inputs, rows.sequence, rows.head, within(rows.begin, rows.end, point / 2),
        within(begin, min(begin + rows.cell_columns, rows.columns), point % 2));
    cells.set(cell, shows ? kShowsSome : kHidesSome);
  }
}

// One row of a list, as a warp writes it. The count includes the blocks that do not fit.
class ListRow {
 public:
  DEVICE ListRow(const BlockList& list, int batch, int head, int row)
      : list_(list), batch_(batch), head_(head), row_(row) {}

  DEVICE void add_if(bool wanted, int block) {
    const u32 place = rank_in_warp(wanted, count_);
    if (wanted && place < u32(list_.width)) *index(place) = block;
  }

  DEVICE void finish() const {
    if (lane() == 0) *count_at(list_, batch_, head_, row_) = count_;
    for (int place = count_ + lane(); place < list_.width; place += kWarpSize) *index(place) = 0;
  }

 private:
  DEVICE int* index(int place) const { return index_at(list_, batch_, head_, row_, place); }

  const BlockList& list_;
  int batch_;
  int head_;
  int row_;
  u32 count_ = 0;
};

template <class Config>
DEVICE void build_blocks(const BuildBlocksArguments& args) {
  const BlockLists& lists = args.lists;
  const int row = blockIdx.x % lists.query_blocks;
  const int head = blockIdx.x / lists.query_blocks % args.heads;
  const int batch = blockIdx.x / lists.query_blocks / args.heads;
  const int begin = row * lists.query_block.value;
  const MaskRows rows{args.first_batch + batch,
                      args.first_head + head,
                      begin,
                      min(begin + int(lists.query_block.value), args.queries),
                      args.keys,
                      int(lists.key_block.value)};
  ListRow partial(lists.partial, batch, head, row);
  ListRow full(lists.full, batch, head, row);
  const auto fill = [&](const Cells& cells) {
    if (args.samples) return sample<Config>(args.functions, rows, cells);
    classify<Config, false>(args.functions, rows, cells, [&](int, int cell, bool any, bool all) {
      cells.set(cell, (any ? kShowsSome : 0) | (all ? 0 : kHidesSome));
    });
  };
  for_each_chunk(0, lists.key_blocks, fill, [&](const Cells& cells) {
    NO_UNROLL for (int i = lane(); i - lane() < cells.count; i += kWarpSize) {
      partial.add_if(cells.at(i) == (kShowsSome | kHidesSome), cells.first + i);
      full.add_if(cells.at(i) == kShowsSome, cells.first + i);
    }
  });
  if (threadIdx.x >= kWarpSize) return;
  partial.finish();
  full.finish();
}

}  // namespace attnjit::kernel
