// The shared memory of the pair family's fused backward, in the manner of pair/layout.h.
#pragma once

#include "pair/layout.h"

namespace attnjit::kernel::pair {

constexpr int kFusedKeys = 2 * sm90::kGroupRows;  // of a tile
constexpr int kFusedQueries = sm90::kGroupRows;   // of a block
constexpr int kFusedStep = kWarpSize;             // a lane works out the terms of each query
constexpr int kFusedKeyWarps = kFusedKeys / kStripRows;
constexpr int kFusedWarps = kFusedKeyWarps + 2 * sm90::kGroupWarps;
constexpr int kGradientStages = 2;

// The terms of a step's queries: rows of factors for their bases, and for their deltas; each one's
// base and offset as floats; and whether the step takes the short cut.
constexpr int kStepDeltas = factor_bytes(kFusedStep);
constexpr int kStepFloats = 2 * factor_bytes(kFusedStep);
constexpr int kQueryFloatBytes = 2 * sizeof(float);
constexpr int kStepFlag = kStepFloats + kFusedStep * kQueryFloatBytes;
constexpr int kStepTermsBytes =
    round_up(kStepFlag + kFlagBytes, factor_bytes(8));  // the swizzle's period

struct FusedLayout {
  sm90::RingLayout tiles;   // each is followed by room for its dK
  sm90::RingLayout blocks;  // Q, dO and O
  sm90::RingLayout chunk;
  sm90::RingLayout gradients;  // of a block's scores
  sm90::RingLayout terms;
  int epilogue_buffers;   // one for each warp that sums dQ
  int exchange_barriers;  // likewise
  int bytes;
};

constexpr FusedLayout fused_layout_of(Sizes s) {
  const int block_bytes = narrow_tile_bytes(kFusedQueries, s.head_size) +
                          2 * narrow_tile_bytes(kFusedQueries, s.value_size);
  Packer memory;
  FusedLayout at{};
  at.tiles =
      sm90::place_tiles(memory, s.tile_stages,
                        stage_layout(s, true).bytes + narrow_tile_bytes(kFusedKeys, s.head_size));
  at.blocks = sm90::place_tiles(memory, s.stages, block_bytes);
  at.chunk = sm90::place_tiles(memory, 1, bias_bytes(s, kChunkKeys));
  at.gradients =
      sm90::place_tiles(memory, kGradientStages, sm90::tile_bytes(kFusedKeys, kFusedQueries));
  at.epilogue_buffers = memory.place(sm90::kGroupWarps * kEpilogueBufferBytes);
  at.terms = sm90::place_tiles(memory, s.stages, kFusedQueries / kFusedStep * kStepTermsBytes);
  at.exchange_barriers = memory.place(sm90::kGroupWarps * sm90::kBarrierBytes);
  sm90::place_barriers(memory, at.tiles);
  sm90::place_barriers(memory, at.blocks);
  sm90::place_barriers(memory, at.chunk);
  sm90::place_barriers(memory, at.gradients);
  sm90::place_barriers(memory, at.terms);
  at.bytes = memory.bytes;
  return at;
}

}  // namespace attnjit::kernel::pair
