// The forward kernel's loads. Queries, keys and values each have a thread in a warp of its own, so
// a full ring never holds up the other two.
#pragma once

#include "hopper/forward_storage.cuh"
#include "mask.cuh"
#include "tile_order.cuh"

namespace attnjit::kernel::hopper {

template <class Config>
DEVICE void load_queries(const ForwardArguments& args, ForwardStorage<Config> storage, int group) {
  auto ring = storage.queries(group);
  for (TileCursor<Config> cursor(args.grid); cursor.valid(); cursor.advance()) {
    const QueryTile tile = cursor.tile();
    const int row = tile.row + group * kGroupRows;
    // A single stage is free only just before the next tile needs it: too late to go to DRAM.
    if (Config::kQueryStages == 1 && !Config::kQueryInRegisters) {
      ForwardStorage<Config>::Queries::prefetch(args.q, row, tile.head, tile.batch);
    }
    ring.load(args.q, row, tile.head, tile.batch);
  }
}

template <class Config, class Ring>
DEVICE void load_key_blocks(const ForwardArguments& args, const TensorMap& map, Ring ring) {
  for (TileCursor<Config> cursor(args.grid); cursor.valid(); cursor.advance()) {
    const QueryTile tile = cursor.tile();
    const Mask<Config> mask(args.band, Sequence(args.sequences, tile.batch));
    NO_UNROLL for (int block = mask.last_block(tile.row); block >= 0; --block) {
      ring.load(map, block * Config::kBlockN, tile.key_head, tile.batch);
    }
  }
}

template <class Config>
DEVICE void produce(const ForwardArguments& args, ForwardStorage<Config> storage, int warp) {
  if (warp == 0 && lane() == 0) load_key_blocks<Config>(args, args.k, storage.keys());
  if (warp == 1 && lane() == 0) load_key_blocks<Config>(args, args.v, storage.values());
  if (warp == 2 && lane() < storage.kGroups) load_queries(args, storage, lane());
}

}  // namespace attnjit::kernel::hopper
