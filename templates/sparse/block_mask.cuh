// All that hides scores from a tile: the band, and any summarised or block-sparse mask. The last
// follows the tile's ranges from block to block. Its blocks lie at multiples of their width,
// whatever the ranges' bounds.
#pragma once

#include "indexing/mask.cuh"
#include "sparse/mask_bits.cuh"
#include "sparse/mask_summary.cuh"

namespace attnjit::kernel {

// What such a mask hides from one strip in one block. It needs no scores, so it can be worked out
// while a product runs.
template <int kColumns>
struct MaskBits {
  static constexpr int kWords = round_up(kColumns, kWordColumns) / kWordColumns;

  bool hides_any = false;   // not known of a summarised mask's, whose loads may be under way
  u32 hidden[kWords] = {};  // as in a line of mask_bits.cuh
};

template <class Config, int kColumns>
struct EvaluatedMask {
  const Mask<Config>& band;
  const MaskBits<kColumns>& bits;
  bool has_values = false;

  template <int, class Hide>
  DEVICE void for_each_hidden(const Place& warp, Hide hide) const {
    band.template for_each_hidden<kColumns>(warp, hide);
    u32 any = 0;
    UNROLL for (const u32 word : bits.hidden) any |= word;
    if (!(Config::kSummarised ? __any_sync(kAllLanes, any != 0) : bits.hides_any)) return;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      UNROLL for (int j = 0; j < Accumulator<kColumns>::kOwnColumns; ++j) {
        hide(r, j, (bits.hidden[j / 16] & hiding_bit(r, j)) != 0);
      }
    }
  }
};

template <class Config, bool kSparse = Config::kSparse, bool kSummarised = Config::kSummarised>
class BlockMask : public Mask<Config> {
 public:
  DEVICE BlockMask(const MainloopArguments& mainloop, const Sequence& sequence)
      : Mask<Config>(mainloop.call.band, sequence, Config::kKeyRows) {}

  DEVICE bool go_to(const Place& /*block*/) { return true; }

  template <int kColumns>
  DEVICE MaskBits<kColumns> evaluate_mask(const Place& /*warp*/) const {
    return {};
  }

  template <int kColumns>
  DEVICE const Mask<Config>& with(const MaskBits<kColumns>& /*none*/) const {
    return *this;
  }
};

template <class Config>
class BlockMask<Config, false, true> : public Mask<Config> {
 public:
  DEVICE BlockMask(const MainloopArguments& mainloop, const Sequence& sequence)
      : Mask<Config>(mainloop.call.band, sequence, Config::kKeyRows), mainloop_(&mainloop) {}

  DEVICE bool shows_all(const Place& /*place*/, int /*rows*/, int /*columns*/) const {
    return false;
  }

  template <int kColumns>
  DEVICE MaskBits<kColumns> evaluate_mask(const Place& warp) const {
    MaskBits<kColumns> bits;
    if (!has_values) read_summarised_bits<Config, kColumns>(bits.hidden, *mainloop_, warp);
    return bits;
  }

  template <int kColumns>
  DEVICE EvaluatedMask<Config, kColumns> with(const MaskBits<kColumns>& bits) const {
    return {*this, bits, has_values};
  }

  template <int kColumns, class Hide>
  DEVICE void for_each_hidden(const Place& warp, Hide hide) const {
    with(evaluate_mask<kColumns>(warp)).template for_each_hidden<kColumns>(warp, hide);
  }

  bool has_values = false;  // if so, the tile adds an additive mask itself, and needs no bits

 private:
  const MainloopArguments* mainloop_;
};

template <class Config>
class BlockMask<Config, true, false> : public Mask<Config> {
  static constexpr int kBlockN = Config::kBlockN;
  static constexpr u32 kAllStripsFull = (1u << Config::kBlockM / kStripRows) - 1;

 public:
  DEVICE BlockMask(const MainloopArguments& mainloop, const Sequence& sequence)
      : Mask<Config>(mainloop.call.band, sequence, Config::kKeyRows), mainloop_(&mainloop) {}

  DEVICE static int block_at(int column) { return u32(column) / kBlockN * kBlockN; }

  struct Ends {
    int first_block;
    int last_block;
  };

  DEVICE Ends go_to_end(const Place& tile) {
    const TileRanges ranges = tile_ranges(tile);
    range_ = ranges.last;
    return {block_at(ranges.first_column), enter_before(0x7fffffff)};
  }

  // Goes from the block at this column to the one before it that shows anything, which must exist.
  DEVICE int go_back(int column) {
    if (column - kBlockN >= begin_) {
      is_plain_ = is_full_;
      return column - kBlockN;
    }
    range_ -= begin_ >= column;
    return enter_before(column);
  }

  // Goes to any block, and returns whether a range reaches into it.
  DEVICE bool go_to(const Place& block) {
    const TileRanges ranges = tile_ranges(block);
    range_ = ranges.last - ranges.count;
    NO_UNROLL for (u32 high = ranges.last; range_ < high;) {
      const u32 middle = high - (high - range_) / 2;
      range_at(middle).begin < block.column + kBlockN ? range_ = middle : high = middle - 1;
    }
    return enter_before(block.column + kBlockN) == block.column;
  }

  // No block is skipped between this column and the present block.
  DEVICE int range_start() const { return block_at(begin_); }

  DEVICE bool shows_all(const Place& place, int rows, int columns) const {
    return is_plain_ && Mask<Config>::shows_all(place, rows, columns);
  }

  template <int kColumns>
  DEVICE auto evaluate_mask(const Place& warp) const {
    MaskBits<kColumns> bits;
    if (is_plain_ || read_cached_bits(bits, warp)) return bits;
    constexpr u32 kAllSteps = (1u << kColumns / kStepDepth) - 1;
    const Steps steps = steps_at(warp);
    const u32 partial = Config::kMaskFunction ? steps.partial & kAllSteps : 0;
    bits.hides_any = partial != 0 || (steps.shown & kAllSteps) != kAllSteps;
    UNROLL for (int w = 0; w < bits.kWords; ++w) {
      bits.hidden[w] = bits_of_steps(~steps.shown >> 4 * w);
    }
    if constexpr (Config::kMaskFunction) {
      if (partial != 0) add_function(bits.hidden, warp, partial);
    }
    return bits;
  }

  template <int kColumns>
  DEVICE EvaluatedMask<Config, kColumns> with(const MaskBits<kColumns>& bits) const {
    return {*this, bits};
  }

  template <int kColumns, class Hide>
  DEVICE void for_each_hidden(const Place& warp, Hide hide) const {
    with(evaluate_mask<kColumns>(warp)).template for_each_hidden<kColumns>(warp, hide);
  }

 private:
  // A bit for each 16 of a warp's columns.
  struct Steps {
    u32 shown = 0;
    u32 partial = 0;
  };

  // From a bit for each of four steps to a word of MaskBits::hidden.
  DEVICE static u32 bits_of_steps(u32 steps) {
    return ((steps & 1) | (steps & 2) << 7 | (steps & 4) << 14 | (steps & 8) << 21) * 0xff;
  }

  template <int kColumns>
  DEVICE bool read_cached_bits(MaskBits<kColumns>& bits, const Place& warp) const {
    constexpr bool kIsAligned = kColumns % kWordColumns == 0 || kWordColumns % kColumns == 0;
    if (!Config::kMaskFunction || !kIsAligned) return false;
    const BlockRange range = range_at(range_);
    if (range.mask_bits == kNoMaskBits || warp.column < range.begin ||
        range.end < warp.column + kColumns)
      return false;
    constexpr int kStrips = Config::kBlockM / kStripRows;
    const u32* const first = cached_bits_at(mainloop_->ranges, range, kStrips, strip_of(warp),
                                            warp.column, ptx::lane_read_afresh());
    const u32 skipped = kColumns < kWordColumns ? bits_before(warp.column) : 0;
    UNROLL for (int w = 0; w < bits.kWords; ++w) {
      bits.hidden[w] = first[w * kStrips * kWarpSize] >> skipped;
    }
    bits.hides_any = true;
    return true;
  }

  // Each lane asks about all rows in its own columns, which reads a tensor along them in one go.
  template <int kWords>
  DEVICE void add_function(u32 (&hidden)[kWords], Place warp, u32 partial_steps) const {
    // Worked out ahead of the main loop, what depends on these would take its registers.
    const int own = ptx::lane_read_afresh();
    ptx::pin(warp.row);
    u32 bits[kWords];
    call_mask_function<Config, Config::kKeyRows, 4>(bits, mainloop_->call.functions,
                                                    warp.sequence.index, warp.head, warp.row,
                                                    warp.column + 2 * own);
    UNROLL for (int w = 0; w < kWords; ++w) {
      hidden[w] |= own_hidden_bits(bits[w], own) & bits_of_steps(partial_steps >> 4 * w);
    }
  }

  DEVICE static u32 strip_of(const Place& warp) {
    return u32(warp.row) % Config::kBlockM / kStripRows;
  }

  DEVICE const BlockRange& range_at(u32 index) const { return mainloop_->ranges.ranges[index]; }

  DEVICE TileRanges tile_ranges(const Place& tile) const {
    return ranges_of(mainloop_->ranges, mainloop_->call.sequences, tile, Config::kKeyRows,
                     Config::kBlockM);
  }

  DEVICE int enter_before(int limit) {
    BlockRange range = range_at(range_);
    NO_UNROLL while (range.begin >= limit) range = range_at(--range_);
    const int column = block_at(max(min(range.end, limit), 1) - 1);
    begin_ = range.begin;
    is_full_ = range.strips == kAllStripsFull;
    is_plain_ = is_full_ && range.begin <= column && column + kBlockN <= range.end;
    return column;
  }

  DEVICE Steps steps_at(const Place& warp) const {
    const u32 strip = strip_of(warp);
    Steps steps;
    NO_UNROLL for (u32 index = range_;; --index) {
      const BlockRange range = range_at(index);
      const u32 covered =
          bits_between((range.begin - warp.column) >> 4, (range.end - warp.column) >> 4);
      if (range.strips >> strip & 1) steps.shown |= covered;
      if (range.strips >> strip >> kPartialShift & 1) steps.partial |= covered;
      if (range.begin <= warp.column) return steps;
    }
  }

  const MainloopArguments* mainloop_;
  u32 range_;  // the last that begins before the block's end
  int begin_;
  bool is_full_;   // whether that range shows every strip without the function
  bool is_plain_;  // and covers the block too
};

}  // namespace attnjit::kernel
