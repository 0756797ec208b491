// The arguments of the decode family's forward, and of the kernel that merges its splits.
#pragma once

#include "abi/arguments.h"
#include "abi/sizes.h"

namespace attnjit::kernel {

enum class Bytes { none, e4m3, e5m2, i8 };  // what quantised keys and values are

// Split-KV: how a tile's keys are divided into splits, which different blocks may compute.
enum class SplitMode {
  stream_k,         // wherever a worker's equal share of the whole batch ends
  fixed_count,      // into `splits` equal ones
  batch_invariant,  // by the sequence's own length, into `splits` at most
};

constexpr int kInvariantSplitKeys = 1024;  // the shortest split that is cut off in that mode
constexpr int kMostInvariantSplits = 32;   // of all a sequence's queries together

// A worker is a set of blocks that go through the same keys together, each in one key head of a
// head group. Neighbouring heads often lie side by side in memory.
struct DecodeGrid {
  Divisor head_group_blocks;  // of one worker
  unsigned workers;
  unsigned head_groups;  // key heads over head_group_blocks
  SplitMode split_mode;
  unsigned splits;
  unsigned room;  // in slots, for each end of a share under stream-K, and otherwise for each row
  // In that room, after the short sequences' slots. They and the long ones have a share each.
  unsigned first_long_slot;
  int may_have_long_sequences;
  // A key head with several tiles of query heads counts as so many key heads, also in the call's
  // gqa_ratio. One worker's blocks then fetch its rows at the same time, and L2 serves all but one.
  Divisor head_parts;
  unsigned usual_splits;  // the most that a tile has, if all sequences fill their room
};

// The slots of a row's splits are `first`, and then those from `second` on at even steps.
struct alignas(16) SplitRow {
  unsigned splits;  // zero if the row needs no merge
  unsigned first;
  unsigned second;
  float value_scale;
};

// A slot holds one split's partial output for a row, and after it that split's row_max and sum.
constexpr long long slot_floats(long long value_size) { return value_size + 4; }

struct SplitRows {
  SplitRow* rows;  // by batch entry, query and head; null if no keys are split
  float* slots;
  unsigned count;
  unsigned step;
};

struct DecodeArguments {
  Call call;
  MatrixView q;
  MatrixView k;
  MatrixView v;
  RowView key_indices;     // a row is a query's list
  StridedView key_scales;  // for each sequence and head, or with token scales for each row of k
  StridedView value_scales;
  Heads key_heads;  // as the scales have them
  DecodeGrid grid;
  SplitRows split_kv;
  MatrixView out;
  RowView lse;
  RowView statistics;
  Element type;
  int value_size;
  Divisor heads;
  Divisor queries;
  const int* only_if;  // as in ForwardArguments
};

constexpr int kMergeWarps = 4;
constexpr int kMergeColumns = 4;  // that a thread merges at a time

// A warp merges one slice of a row's columns.
constexpr int merge_slices(int value_size) {
  return (value_size - 1) / (kWarpSize * kMergeColumns) + 1;
}

}  // namespace attnjit::kernel
