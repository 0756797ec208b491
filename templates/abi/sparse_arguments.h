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

constexpr int kSummaryThreads = 512;

// The queries or keys of a batch entry, in pieces: chunks if they are aligned, and else elements.
struct ScannedMatrix {
  MatrixView view;
  Divisor row_pieces;
  Divisor rows;
  unsigned pieces;
};

struct SummariseMaskArguments {
  MaskSummary summary;
  StridedView mask;
  Divisor groups;  // of its planes
  Divisor heads;
  Divisor strips;  // of each
  unsigned all_strips;
  int rows;  // one, where the mask repeats along that axis
  int columns;
  Divisor strip_warps;    // that share a strip; a power of two
  unsigned strip_blocks;  // any further blocks find the magnitudes
  unsigned* tickets;
  SequenceLayout sequences;
  // The rest is for an additive mask.
  Band band;
  ScannedMatrix q;
  ScannedMatrix k;
  Element type;
  int is_aligned;
};

}  // namespace attnjit::kernel
