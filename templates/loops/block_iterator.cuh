// Iterates over the blocks that a tile meets, from the last to the first, so that under a causal
// mask a row's nearest keys come first. Under GQA, a tile of keys meets them once for each of its
// query heads.
#pragma once

#include "indexing/tile_scheduler.cuh"
#include "sparse/block_mask.cuh"

namespace attnjit::kernel {

template <class Config>
class BlockIterator {
 public:
  // A tile that sees nothing still meets one block, all hidden, and needs no path of its own.
  DEVICE BlockIterator(const MainloopArguments& mainloop, const Tile& tile)
      : mask(mainloop, tile.sequence) {
    const int heads = Config::kKeyRows ? mainloop.heads_per_tile : 1;
    place = {tile.sequence, tile.head * heads, tile.row, 0};
    last_head_ = place.head + heads - 1;
    if constexpr (!Config::kSparse) {
      const Columns seen = mask.seen_by(tile.row, Config::kBlockM);
      first_ = seen.begin;
      const u32 further = Config::kSingleBlock ? 0 : max(seen.end - 1 - first_, 0);
      last_ = first_ + further / Config::kBlockN * Config::kBlockN;
    }
    place.column = start_head();
  }

  DEVICE bool starts_head() const { return place.column == last_; }
  DEVICE bool ends_head() const { return Config::kSingleBlock || place.column == first_; }

  // How many blocks, from this one on, follow each other without a gap.
  DEVICE int adjacent_blocks() const {
    int first = first_;
    if constexpr (Config::kSparse) first = mask.range_start();
    return u32(place.column - first) / Config::kBlockN + 1;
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
    place.column = next_head ? start_head() : next_column();
    return true;
  }

  BlockMask<Config> mask;
  Place place;

 private:
  // Under a sparse mask, each head has blocks of its own.
  DEVICE int start_head() {
    if constexpr (Config::kSparse) {
      const auto [first, last] = mask.go_to_end(place);
      first_ = first;
      last_ = last;
    }
    return last_;
  }

  DEVICE int next_column() {
    if constexpr (Config::kSparse) {
      return mask.go_back(place.column);
    } else {
      return place.column - Config::kBlockN;
    }
  }

  int first_;
  int last_;
  int last_head_;
};

}  // namespace attnjit::kernel
