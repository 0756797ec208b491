// The arguments of the serving family's forward, and of the kernel that plans its work.
#pragma once

#include "abi/decode_arguments.h"

namespace attnjit::kernel {

// Some packed rows of a sequence against some of their keys. It stands for one work item in each
// key head.
struct alignas(16) PlannedTile {
  Sequence sequence;
  int first_row;
  int rows;
  int first_key;  // of those that are loaded; a tile with none meets one block, all hidden
  int end_key;
  unsigned first_slot;  // of the sequence, if its keys are split
  unsigned split;
  unsigned splits;
};

// Tiles that the tensor cores limit wait in one queue, and those that memory limits in another, so
// that both kinds run at once. A block starts on its own queue, and moves on to the other.
struct TileQueue {
  unsigned ticket;  // counts the work items that are drawn
  unsigned first_tile;
  unsigned work_items;
};

struct ServingPlan {
  TileQueue of_prompts;
  TileQueue of_decodes;
  unsigned prompt_blocks;    // the first of the grid, which start on the prompts
  unsigned finished_blocks;  // the last to finish clears the counters, for another run of the plan
  int has_splits;
};

// The decode family's grid has no use here.
struct ServingArguments : DecodeArguments {
  ServingPlan* plan;
  PlannedTile* tiles;
  int* stray_pages;   // for each sequence, whether it reads a page outside the pool
  unsigned capacity;  // in tiles
  unsigned room;      // in slots
  unsigned blocks;    // of the forward's grid
  int sequences;      // with key indices, each query is one
  Divisor key_heads;
  Divisor tile_rows;
  Divisor block_keys;
  unsigned rehearsing_blocks = 0;  // the first of the forward's grid; see serving/producer.cuh
  int box_rows = 0;  // that TMA copies at a time; a power of two, or zero if there are no maps
  TensorMap key_boxes{};
  TensorMap value_boxes{};
};

constexpr int kPlanThreads = 1024;
constexpr int kMostSplitTiles = 4096;  // that splitting may add to the list

}  // namespace attnjit::kernel
