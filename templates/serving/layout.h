// The serving family's shared memory, for the generator and the kernels alike. Every field of the
// layout is an offset in bytes, unless it says otherwise.
#pragma once

#include "sm90/layout.h"

namespace attnjit::kernel::serving {

constexpr int kQueuedTileBytes = 80;

// Values that are wider than one accumulator go to two warpgroups, which share one tile's rows.
constexpr bool is_wide(long long head_size, long long value_size) {
  return head_size > 256 || value_size > 256;
}

// The columns of the output that the second of them has. They are the first ones.
constexpr int follower_columns(int value_size) { return value_size > 128 ? value_size - 128 : 64; }

// The widths of a block's two matrices. A latent row is cut where the follower's values end, since
// those are needed for longer than the rest.
struct BlockColumns {
  int keys;
  int values;
};

constexpr BlockColumns block_columns(int head_size, int value_size, bool values_in_keys) {
  const int cut = follower_columns(value_size);
  return values_in_keys ? BlockColumns{head_size - cut, cut} : BlockColumns{head_size, value_size};
}

constexpr int kFollowerRegisters = 224;

constexpr int accumulators_for(int columns) { return columns > 256 ? 2 : 1; }

// Of quantised keys or values before they are widened. They lie in panels of 64 columns.
constexpr int raw_bytes(int keys, int columns) {
  return keys * round_up(columns, sm90::kBoxColumns);
}

// A block's weights, and each thread's two factors after them.
constexpr int weights_bytes(int keys) { return sm90::tile_bytes(sm90::kGroupRows, keys); }
constexpr int handover_bytes(int keys) {
  return weights_bytes(keys) + sm90::kGroupThreads * 2 * int{sizeof(float)};
}

struct Sizes {
  int head_size;
  int value_size;
  int held_columns;  // of the queries, which are not here
  int block_m;
  int block_n;
  int stages;
  int producer_warps;
  bool values_in_keys;
  bool follower_lags;
  bool is_quantised;
};

struct Layout {
  sm90::RingLayout keys;
  sm90::RingLayout values;
  sm90::RingLayout queries;  // its one stage has a matrix for every 64 rows
  sm90::RingLayout raw;      // a ring for each of the producer's warps
  sm90::RingLayout handover;
  sm90::RingLayout queue;
  int bytes;
};

constexpr Layout layout_of(Sizes s) {
  const BlockColumns columns = block_columns(s.head_size, s.value_size, s.values_in_keys);
  Packer memory;
  Layout at{};
  at.keys = sm90::place_tiles(memory, s.stages, sm90::tile_bytes(s.block_n, columns.keys));
  at.values = sm90::place_tiles(memory, s.stages + s.follower_lags,
                                sm90::tile_bytes(s.block_n, columns.values));
  at.queries =
      sm90::place_tiles(memory, 1, sm90::tile_bytes(s.block_m, s.head_size - s.held_columns));
  const int warp_keys = s.block_n / s.producer_warps;
  at.raw = sm90::place_tiles(
      memory, s.is_quantised ? 2 : 0,
      raw_bytes(warp_keys, columns.keys) + raw_bytes(warp_keys, columns.values), s.producer_warps);
  at.handover = sm90::place_tiles(memory, is_wide(s.head_size, s.value_size) ? 1 : 0,
                                  handover_bytes(s.block_n));
  // One tile is being stored, one worked on, one loaded, one widened and one drawn.
  at.queue = sm90::place_tiles(memory, 5, kQueuedTileBytes);
  sm90::place_barriers(memory, at.queue);
  sm90::place_barriers(memory, at.keys);
  sm90::place_barriers(memory, at.values);
  sm90::place_barriers(memory, at.queries);
  sm90::place_barriers(memory, at.raw);
  sm90::place_barriers(memory, at.handover);
  at.bytes = memory.bytes;
  return at;
}

}  // namespace attnjit::kernel::serving
