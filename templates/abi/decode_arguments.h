// The arguments of the decode family's two kernels.
#pragma once

#include "abi/arguments.h"

namespace attnjit::kernel {

enum class Bytes { none, e4m3, i8 };  // what quantised keys and values are

// How a tile's keys are cut into parts.
enum class Cut {
  at_shares,     // wherever a team's share of the whole batch ends
  by_count,      // into `parts` equal ones
  by_own_sizes,  // into long ones, of which all of a sequence's queries together have `parts`
};

constexpr int kLongPartKeys = 1024;
constexpr int kMostLongParts = 32;

// A team's blocks take neighbouring key heads at the same keys, which often lie side by side.
struct DecodeGrid {
  Divisor team_blocks;
  unsigned teams;
  unsigned head_groups;  // key heads over team_blocks
  Cut cut;
  unsigned parts;
  unsigned room;  // for parts: of each end of a block's share, each row, or each head of a sequence
};

// The slots of a row's parts are `first`, and then those from `second` on at even steps.
struct alignas(16) SplitRow {
  unsigned parts;  // zero if the row is finished
  unsigned first;
  unsigned second;
  float value_scale;
};

// A slot holds a part's values, and after them its reference and sum.
constexpr long long slot_floats(long long value_size) { return value_size + 4; }

struct SplitRows {
  SplitRow* rows;  // by batch entry, query and head; null if no keys are cut
  float* slots;
  unsigned count;
  unsigned step;
};

struct DecodeArguments {
  Call call;
  MatrixView q;
  MatrixView k;
  MatrixView v;
  StridedView key_scales;
  StridedView value_scales;
  Heads key_heads;  // as the scales have them
  DecodeGrid grid;
  SplitRows split;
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

}  // namespace attnjit::kernel
