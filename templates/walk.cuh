// The blocks that a tile meets, from the last to the first, so that under a causal mask a row's
// nearest keys come first. A tile of keys meets them once for each of its query heads.
#pragma once

#include "mask.cuh"
#include "tile_order.cuh"

namespace attnjit::kernel {

template <class Config>
class Walk {
 public:
  // A tile that sees nothing still meets one block, all hidden, and needs no path of its own.
  DEVICE Walk(const Pipeline& pipeline, const Tile& tile)
      : mask(pipeline.call.band, tile.sequence, Config::kKeyRows) {
    const int heads = Config::kKeyRows ? pipeline.heads_per_tile : 1;
    const Columns seen = mask.seen_by(tile.row, Config::kBlockM);
    first_ = seen.begin;
    const u32 further = Config::kSingleBlock ? 0 : max(seen.end - 1 - first_, 0);
    last_ = first_ + further / Config::kBlockN * Config::kBlockN;
    place = {tile.sequence, tile.head * heads, tile.row, last_};
    last_head_ = place.head + heads - 1;
  }

  DEVICE bool starts_head() const { return place.column == last_; }
  DEVICE bool ends_head() const { return Config::kSingleBlock || place.column == first_; }
  DEVICE int blocks_left_in_head() const {
    return u32(place.column - first_) / Config::kBlockN + 1;
  }
  DEVICE bool is_last() const {
    return ends_head() && (!Config::kKeyRows || place.head == last_head_);
  }

  // Whether the band reaches this block from the tile's `group`-th so many rows.
  DEVICE bool meets_rows(int group, int rows) const {
    return mask.meets({place.sequence, place.head, place.row + group * rows, place.column}, rows,
                      Config::kBlockN);
  }

  // Returns false instead of going past the last block.
  DEVICE bool advance() {
    if (is_last()) return false;
    const bool next_head = Config::kKeyRows && ends_head();
    place.head += next_head;
    place.column = next_head ? last_ : place.column - Config::kBlockN;
    return true;
  }

  Mask<Config> mask;
  Place place;

 private:
  int first_;
  int last_;
  int last_head_;
};

}  // namespace attnjit::kernel
