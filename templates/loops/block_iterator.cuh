// Iterates over the blocks that a tile meets, from the last to the first, so that under a causal
// mask a row's nearest keys come first. Under GQA, a tile of keys meets them once for each of its
// query heads. In an ordered backward it takes each block in all those heads at once, so that the
// tiles of a causal head keep pace with each other.
#pragma once

#include "loops/extent.cuh"
#include "sparse/block_mask.cuh"

namespace attnjit::kernel {

template <class Config>
class BlockIterator {
 public:
  DEVICE BlockIterator(const MainloopArguments& mainloop, const Tile& tile)
      : BlockIterator(mainloop, tile, extent_of<Config>(mainloop, tile)) {}

  DEVICE BlockIterator(const MainloopArguments& mainloop, const Tile& tile, const Extent& extent)
      : mask(mainloop, tile.sequence),
        place{tile.sequence, Config::kKeyRows ? extent.first_head : tile.head, tile.row, 0},
        summary_(&mainloop.summary),
        first_(extent.first),
        last_(Config::kSingleBlock ? extent.first : extent.last),
        last_head_(extent.last_head),
        group_heads_(mainloop.heads_per_tile),
        cells_(extent.cells) {
    if constexpr (Config::kAdditiveMask) mask.has_values = extent.has_values;
    place.column = start_head();
  }

  DEVICE bool starts_head() const { return place.column == last_; }
  DEVICE bool ends_head() const { return Config::kSingleBlock || place.column == first_; }

  // How many blocks, from this one on, follow each other without a gap.
  DEVICE int adjacent_blocks() const {
    int first = first_;
    if constexpr (Config::kSparse) first = mask.range_start();
    if constexpr (Config::kSummarised) {
      first = place.column;
      NO_UNROLL while (first != first_ && is_visited(first - Config::kBlockN)) first -=
          Config::kBlockN;
    }
    return u32(place.column - first) / Config::kBlockN + 1;
  }

  DEVICE bool is_last() const {
    return ends_head() && (!Config::kKeyRows || place.head == last_head_);
  }

  // Whether fewer than so many blocks follow this one. A sparse mask's are not known, so they may.
  DEVICE bool is_within(int blocks) const {
    if (Config::kOrdered)
      return (place.column - first_) / Config::kBlockN * group_heads_ + last_head_ - place.head <
             blocks;
    return (Config::kSparse || place.column - first_ < blocks * Config::kBlockN) &&
           (!Config::kKeyRows || place.head == last_head_);
  }

  // Whether the band reaches this block from the tile's `group`-th so many rows.
  DEVICE bool meets_rows(int group, int rows) const {
    return mask.meets({place.sequence, place.head, place.row + group * rows, place.column}, rows,
                      Config::kBlockN);
  }

  // What a sparse or summarised mask hides from a warp in this block.
  DEVICE MaskBits<Config::kBlockN> mask_bits(int warp) const {
    return mask.template evaluate_mask<Config::kBlockN>(place.for_warp(warp));
  }

  // Returns false instead of going past the last block.
  DEVICE bool advance() {
    if (is_last()) return false;
    if constexpr (Config::kOrdered) {
      const bool next_block = place.head == last_head_;
      place.head += next_block ? 1 - group_heads_ : 1;
      place.column -= next_block ? Config::kBlockN : 0;
      return true;
    }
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
      int column = place.column - Config::kBlockN;
      NO_UNROLL while (Config::kSummarised && !is_visited(column)) column -= Config::kBlockN;
      return column;
    }
  }

  // Under a summarised mask.
  DEVICE bool is_visited(int column) const {
    const int shift = Config::kKeyRows ? summary_->query_cell_shift : summary_->key_cell_shift;
    return column == first_ || (cells_ & cells_between(column, column + Config::kBlockN, shift));
  }

  const MaskSummary* summary_;
  int first_;
  int last_;
  int last_head_;
  int group_heads_;
  u32 cells_;
};

}  // namespace attnjit::kernel
