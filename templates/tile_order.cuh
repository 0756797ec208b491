// The order in which a block of a persistent grid visits query tiles.
//
// Heads follow each other, so the blocks that run together share keys in L2. Within a head, tiles
// go last, first, second last, second and so on, and every other head goes backwards. Under a
// causal mask each pair then costs the same, which balances the grid with no shared counter.
#pragma once

#include "arguments.h"
#include "base.cuh"

namespace attnjit::kernel {

DEVICE u32 divide(u32 n, const Divisor& divisor) {
  return (__umulhi(n, divisor.multiplier) + n) >> divisor.shift;
}

struct QueryTile {
  int batch;
  int head;
  int key_head;
  int row;
};

template <class Config>
class TileCursor {
 public:
  DEVICE explicit TileCursor(const TileGrid& grid)
      : grid_(&grid), index_(grid.paired_tiles ? 2 * blockIdx.x : blockIdx.x) {}

  DEVICE bool valid() const { return index_ < grid_->tiles; }

  DEVICE void advance() {
    if (index_ >= grid_->paired_tiles) {
      index_ += gridDim.x;
    } else if (index_ % 2 == 0) {
      ++index_;
    } else {
      index_ += 2 * gridDim.x - 1;
      if (index_ >= grid_->paired_tiles) index_ = grid_->paired_tiles + blockIdx.x;
    }
  }

  DEVICE QueryTile tile() const {
    const u32 last = grid_->tiles_per_head.value - 1;
    const u32 flat_head = divide(index_, grid_->tiles_per_head);
    const u32 in_head = index_ - flat_head * grid_->tiles_per_head.value;
    const u32 turn = flat_head % 2 ? last - in_head : in_head;
    const u32 tile = turn % 2 ? turn / 2 : last - turn / 2;
    const u32 batch = divide(flat_head, grid_->heads);
    const u32 head = flat_head - batch * grid_->heads.value;
    return {int(batch), int(head), int(divide(head, grid_->heads_per_key_head)),
            grid_->first_row + int(tile) * Config::kBlockM};
  }

 private:
  const TileGrid* grid_;
  u32 index_;
};

}  // namespace attnjit::kernel
