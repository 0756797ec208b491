// The shared memory of the wide loops, for the generator and the kernels alike.
#pragma once

#include "hopper/layout.h"

namespace attnjit::kernel::hopper {

// Of a result that both warpgroups sum. The follower's part starts at a panel.
constexpr int leader_columns(int columns) { return round_up(columns, 2 * sm90::kBoxColumns) / 2; }

struct WideSizes {
  int head_size;
  int value_size;
  int block_n;
  int qk_stages;
  int vo_stages;
  int held_qk;  // of a resident matrix's columns, in registers
  int held_vo;
  bool key_rows;
  bool score_gradient;
  bool sums_both;  // dK and dV
  bool epilogue_buffers;
};

struct WideLayout {
  sm90::RingLayout qk;
  sm90::RingLayout vo;
  sm90::RingLayout resident_qk;  // the columns that are not held
  sm90::RingLayout resident_vo;
  sm90::RingLayout slopes;   // from each warp of the leader to the follower's of the same rows
  sm90::RingLayout factors;  // likewise, in either direction
  int epilogue_buffers;
  sm90::RingLayout terms;
  sm90::RingLayout queue;
  int near_end;
  int bytes;
};

constexpr WideLayout wide_layout_of(WideSizes s) {
  Packer memory;
  const auto resident = [&](int columns) {
    return sm90::place_tiles(memory, 1, sm90::tile_bytes(sm90::kGroupRows, columns));
  };
  const auto strips = [&](bool is_used, int bytes) {
    return sm90::place_tiles(memory, is_used ? 1 : 0, bytes, sm90::kGroupWarps);
  };
  const int scores = kStripRows * s.block_n;
  const bool is_forward = !s.key_rows && !s.score_gradient;
  WideLayout at{};
  at.qk = sm90::place_tiles(memory, s.qk_stages, sm90::tile_bytes(s.block_n, s.head_size));
  at.vo = sm90::place_tiles(memory, s.vo_stages, sm90::tile_bytes(s.block_n, s.value_size));
  at.resident_qk = resident(s.head_size - s.held_qk);
  at.resident_vo = resident(s.score_gradient ? s.value_size - s.held_vo : 0);
  at.slopes = strips(s.score_gradient, scores * int{sizeof(float)});
  // The forward's have a chunk more for each lane, in which the output's shrinking follows them.
  at.factors = strips(!s.sums_both,
                      scores * sm90::kElementBytes + (is_forward ? kWarpSize * kChunkBytes : 0));
  at.epilogue_buffers =
      memory.place(s.epilogue_buffers ? 2 * sm90::kGroupWarps * kEpilogueBufferBytes : 0);
  at.terms = sm90::place_tiles(memory, s.key_rows ? 2 : 0, terms_bytes(s.block_n));
  at.queue = sm90::place_tiles(memory, 4, kQueuedTileBytes);
  sm90::place_barriers(memory, at.queue);
  sm90::place_barriers(memory, at.qk);
  sm90::place_barriers(memory, at.vo);
  sm90::place_barriers(memory, at.resident_qk);
  sm90::place_barriers(memory, at.resident_vo);
  sm90::place_barriers(memory, at.slopes);
  sm90::place_barriers(memory, at.factors);
  sm90::place_barriers(memory, at.terms);
  at.near_end = memory.place(sm90::kBarrierBytes);
  at.bytes = memory.bytes;
  return at;
}

}  // namespace attnjit::kernel::hopper
