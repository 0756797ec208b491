// The arguments of the kernel that appends to a KV cache.
#pragma once

#include "abi/helper_arguments.h"

namespace attnjit::kernel {

constexpr int kAppendWidth = 8;  // the columns that a lane moves at a time, where rows are aligned
constexpr int kAppendDepth = 4;  // the rows that it has in flight

// Slots or positions: one for each new token.
struct TokenIndices {
  RowView view;
  int has_64_bits;
};

struct Rotary {
  StridedView cos;  // its rows are positions
  StridedView sin;
  Element type;
  int positions;
  int columns;  // of a head that are rotated, which is twice a table's
  int is_interleaved;
};

// The keys, the values or the queries. A row is one head of one token.
struct AppendPart {
  StridedView from;
  StridedView to;
  StridedView scales;
  Divisor tokens;  // of a batch entry
  Divisor heads;   // of all groups
  Divisor group_heads;
  unsigned rows;
  unsigned warps;
  int columns;
  int lanes;  // that share a row: a power of two, and at least kAppendDepth
  int is_aligned;
  int rotated_columns;
  int prefetched_bytes;  // of each row
};

struct AppendArguments {
  AppendPart k;
  AppendPart v;
  AppendPart q;
  TokenIndices slots;
  TokenIndices positions;
  const int* query_starts;
  const int* key_lengths;
  Pages pages;  // a padded cache has no table, and a page for each sequence
  int tokens;   // that are new in a batch entry
  int sequences;
  int capacity;  // of a sequence, or with slots of the whole cache
  int has_slots;
  int has_token_scales;
  Rotary rotary;
};

}  // namespace attnjit::kernel
