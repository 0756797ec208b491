// The arguments of the kernels that prepare a sparse mask.
#pragma once

#include "abi/arguments.h"

namespace attnjit::kernel {

// For each block of queries, some blocks of keys. The views have no groups.
struct BlockList {
  StridedView counts;
  StridedView indices;
  int width;  // of a row of indices
};

struct BlockLists {
  BlockList partial;
  BlockList full;
  Divisor query_block;
  Divisor key_block;
  int query_blocks;
  int key_blocks;
};

// The lists, transposed: each block of keys has linked chains of the indices that name it. An index
// is known by its position in a row of both lists side by side, counted through all rows from one.
constexpr int kChains = 32;  // a lane follows each

struct BlockChains {
  unsigned* firsts;
  unsigned* links;  // to the next index, or zero
  int batches;      // that have lists of their own
  int heads;
};

struct LinkBlocksArguments {
  BlockLists lists;
  BlockChains chains;
};

// A block writes the ranges of one slot. It works on cells of columns, which are the caller's
// blocks if there are lists.
struct RangeJob {
  SequenceLayout sequences;
  Band band;
  RangeTable table;
  int key_rows;
  int tile_rows;
  Divisor cell;
  unsigned room;      // for each tile's ranges; if zero, a tile claims what it needs
  unsigned* claimed;  // starts at zero
};

struct ListRunsArguments {
  RangeJob job;
  BlockLists lists;
  BlockChains chains;
};

constexpr int kClassifyThreads = 1024;

struct FindRunsArguments {
  RangeJob job;
  FunctionInputs functions;
};

struct BuildBlocksArguments {
  BlockLists lists;
  FunctionInputs functions;
  int queries;
  int keys;
  int heads;
  int first_batch;  // what the function gets for the lists' first
  int first_head;
  int samples;
};

}  // namespace attnjit::kernel
