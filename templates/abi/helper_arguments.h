// The arguments of the small kernels that every family shares, and of those that take in their
// work.
#pragma once

#include "abi/ordered_arguments.h"

namespace attnjit::kernel {

constexpr int kHelperThreads = 256;
constexpr int kHelperWarps = kHelperThreads / 32;

struct ClearTicketsArguments {
  unsigned* tickets;
};

constexpr int kListThreads = 1024;

struct ListTilesArguments {
  SequenceLayout sequences;
  Pages pages;
  Band band;
  TileList list;
  int key_rows;  // whether tiles are of keys
  int tile_rows;
  int blocks;  // of the kernel that reads the lists
  unsigned* tickets;
  // The rest is for a sparse mask. A block makes the list of one batch entry and head.
  RangeTable ranges;
  int listed_heads;
  int summed_heads;  // the query heads whose work a tile has
  int is_ragged;
  // Any blocks beyond the first `lists` cache the mask function's bits, which saves a launch.
  unsigned lists;
  unsigned mask_lines;  // for each tile
  FunctionInputs functions;
};

constexpr int kRowTermsThreads = 512;

// How many lanes share a row of so many values.
constexpr int row_terms_lanes(long long value_size) {
  return value_size > 32 ? 8 : value_size > 16 ? 4 : value_size > 8 ? 2 : 1;
}

struct RowTermsArguments {
  MatrixView out;
  MatrixView grad_out;
  RowView grad_out_copy;  // wanted when grad_out alone is not aligned, or alone in f32
  RowView statistics;
  StridedView grad_lse;
  Sinks sinks;
  RowView terms;
  RowView sink_gradients;
  RowView row_gradients;  // of RowGradient
  Heads heads;
  Divisor head_count;
  Divisor tiles_per_head;
  unsigned tiles;
  Divisor rows_of_head;     // in a block
  unsigned heads_in_block;  // several, where the queries are few
  int queries;
  ScoreScale scale;
  Element grad_out_type;  // read only beside an output in f32
  unsigned* tickets;
  OrderedBlocks ordered;  // all zeros unless the backward is ordered
};

struct RestoreStatisticsArguments {
  RowView lse;
  RowView statistics;
  int* has_large_lse;
  OuterAxes outer;  // its heads are counted through the groups
  int queries;
  ScoreScale scale;
  int searches;  // for a large LSE, or else writes the statistics
};

struct CommonKeysArguments {
  Call call;
  MatrixView k;
  CommonKeys table;
  Element type;
  Element bias_type;
  int heads;
  int head_size;
  int is_aligned;
  float least_gain;  // a large part divides the keys' mean square by more than this
  unsigned* tickets;
};

// The fused backward computes the row terms itself. A head's queries may be split among several
// blocks; a second launch then adds up their partial dK and dV.
struct FusedGradientArguments {
  GradientArguments keys;
  MappedTensor out;
  MatrixView grad_q;
  RowTermsArguments rows;
  int key_heads;
  int query_splits;
  int reduces_splits;  // set in the second launch
};

// Floats with the axes batch, group, head and row, summed over the axes that the result lacks.
struct SumArguments {
  StridedView source;
  StridedView result;
  Element result_type;
  OuterAxes kept;
  OuterAxes summed;
  int kept_rows;
  int summed_rows;
};

// A result whose tiles were split. Its parts have a head for each split of each head.
struct SplitResult {
  RowView parts;
  MatrixView whole;
  Divisor row_threads;
  Divisor rows;
  Divisor heads;
  unsigned threads;  // zero if there is no such result
  int columns;
  int splits;
  Element type;
};

constexpr int kMostSplitResults = 4;

struct AddSplitsArguments {
  SplitResult results[kMostSplitResults];  // NOLINT(modernize-avoid-c-arrays): NVRTC has no <array>
  // The rest is for the forward.
  RowView part_statistics;
  RowView lse;
  RowView statistics;
  Sinks sinks;
  Heads heads;
  ScoreScale scale;
};

struct RoundSumsArguments {
  FixedPointSums source;
  char* result;
  Element result_type;
  long long count;
};

// For the reference, which cannot run a user's functions itself.
struct Evaluation {
  float score;  // before the function, and then after it
  float derivative;
  int is_shown;
};

struct EvaluateArguments {
  FunctionInputs functions;
  Evaluation* keys;
  int key_count;
  int sequence;
  int head;
  int query;
};

constexpr int kSegmentColumns = 256;

struct AddGroupsArguments {
  StridedView source;
  StridedView result;
  Element source_type;
  Element result_type;
  OuterAxes outer;  // of the result
  int groups;
  int rows;
  int columns;
};

constexpr int kMostParts = 32;  // a lane for each

struct Part {
  StridedView out;
  StridedView lse;
};

struct MergeArguments {
  Part parts[kMostParts];  // NOLINT(modernize-avoid-c-arrays): NVRTC has no <array>
  Part merged;
  int part_count;
  Element part_type;
  Element merged_type;
  OuterAxes outer;
  int rows;
  int columns;
};

struct DropoutMaskArguments {
  SequenceLayout sequences;
  Heads heads;
  DropoutOptions dropout;
  StridedView keep;
  int head_count;
};

struct AdvanceDropoutArguments {
  unsigned long long* state;
};

}  // namespace attnjit::kernel
