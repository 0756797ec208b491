// From a caller's block lists to the ranges of a kernel's tiles.
#pragma once

#include "helpers/rows.cuh"
#include "helpers/sparse/lists.cuh"
#include "helpers/sparse/range_writer.cuh"

namespace attnjit::kernel {

// This comes first if tiles are of keys.
template <class Config>
DEVICE void link_blocks(const LinkBlocksArguments& args) {
  const OuterAxes planes{args.chains.batches, 2, args.chains.heads};  // a group for each list
  for_each_warp_row(planes, args.lists.query_blocks, [&](const OuterIndex& at, int row) {
    const Chains chains(args.lists, args.chains, at.batch, at.head);
    const bool is_partial = at.group == 0;
    for_each_index(args.lists, is_partial, at.batch, at.head, row,
                   [&](int block, int place) { chains.add(block, row, is_partial, place); });
  });
}

// Between them, the block's threads call action(cell, strips) for each listed block in the tile.
template <class Action>
DEVICE void for_each_listed_block(const ListRunsArguments& args, const RangeWriter& writer,
                                  Action action) {
  const Place& tile = writer.tile;
  if (tile.row >= writer.row_end) return;
  const bool key_rows = args.job.key_rows;
  const Divisor& height = key_rows ? args.lists.key_block : args.lists.query_block;
  const int sharers = key_rows ? 1 : 2;  // the warps that take a row of blocks
  const int first = divide(tile.row, height);
  const int tasks = (int(divide(writer.row_end - 1, height)) + 1 - first) * sharers;
  NO_UNROLL for (int task = warp_index(); task < tasks; task += kHelperWarps) {
    const int row = first + task / sharers;
    const int offset = row * int(height.value) - tile.row;
    const u32 strips = bits_between(
        offset / kStripRows, min(offset + int(height.value), args.job.tile_rows) / kStripRows);
    const auto mark = [&](int cell, bool is_partial) {
      action(cell, shown_strips(strips, is_partial));
    };
    if (key_rows) {
      Chains(args.lists, args.chains, tile.sequence.batch, tile.head).for_each(row, mark);
    } else {
      for_each_index(args.lists, task % 2 == 0, tile.sequence.batch, tile.head, row,
                     [&](int block, int /*place*/) { mark(block, task % 2 == 0); });
    }
  }
}

// For a tile of queries, whose NaN statistics then reach the keys' gradients. A warp must ask.
DEVICE bool lacks_blocks(const ListRunsArguments& args, const RangeWriter& writer) {
  const Place& tile = writer.tile;
  const int row = tile.row + lane() * kStripRows;
  if (args.job.key_rows) return false;
  const auto in = [&](const BlockList& list) {
    return overflows(list, tile.sequence.batch, tile.head, divide(row, args.lists.query_block));
  };
  return __any_sync(kAllLanes,
                    row < writer.row_end && (in(args.lists.partial) || in(args.lists.full)));
}

struct Room {
  u32 first;
  u32 ranges;
};

// A tile has no more ranges than listed blocks, or than cells.
DEVICE Room claim_room(const ListRunsArguments& args, const RangeWriter& writer) {
  __shared__ Room room;
  if (threadIdx.x == 0) room.ranges = 0;
  __syncthreads();  // the count starts at zero
  u32 own = 0;
  for_each_listed_block(args, writer, [&](int /*cell*/, u32 /*strips*/) { ++own; });
  if (own != 0) atomicAdd(&room.ranges, own);
  __syncthreads();  // it is complete
  if (threadIdx.x == 0) {
    room.ranges = min(room.ranges, u32(writer.cell_end - writer.first_cell)) + 1;
    room.first = atomicAdd(args.job.claimed, room.ranges);
  }
  __syncthreads();  // the room is known
  return room;
}

template <class Config>
DEVICE void list_runs(const ListRunsArguments& args) {
  RangeWriter writer(args.job);
  if (warp_index() == 0) writer.is_broken = lacks_blocks(args, writer);
  const Room room = args.job.room != 0 ? Room{blockIdx.x * args.job.room, args.job.room}
                                       : claim_room(args, writer);
  writer.write(room.first, room.ranges, [&](const Cells& cells) {
    for_each_listed_block(args, writer, [&](int cell, u32 strips) { cells.set(cell, strips); });
  });
}

}  // namespace attnjit::kernel
