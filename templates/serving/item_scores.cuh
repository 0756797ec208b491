// A warp's way through the blocks of a work item, from the last to the first, and what turns each
// block's products into scores. Only blocks at the band's edges work out their rows' queries.
#pragma once

#include "loops/split_kv/packed_rows.cuh"
#include "serving/storage.cuh"

namespace attnjit::kernel::serving {

template <class Config>
DEVICE split_kv::PackedRows<Config> packed_rows_of(const Call& call, const WorkItem& item,
                                                   int strip) {
  return {call, item.sequence, item.first_row, item.key_head, item.rows, strip};
}

template <class Config>
class ItemScores {
  static constexpr bool kIsQuantised = Config::kBytes != Bytes::none;
  static constexpr int kListWords = (Config::kBlockN - 1) / kWarpSize + 1;

 public:
  using Scores = Accumulator<Config::kBlockN>;

  DEVICE ItemScores(const DecodeArguments& args, QueuedItem queued, int strip)
      : args_(args),
        queued_(queued),
        strip_(strip),
        key_(last_block_of<Config>(queued.item())),
        first_(first_block_of<Config>(queued.item())) {
    const Call& call = args.call;
    const WorkItem& item = queued.item();
    const auto query_at = [&](int row) {
      return int(divide(item.first_row + min(strip * kStripRows + row, item.rows - 1),
                        call.heads.gqa_ratio));
    };
    const Mask<Config> mask(call.band, item.sequence, false);
    shown_ = {mask.begin(query_at(kStripRows - 1)), mask.end(query_at(0)) - Config::kBlockN};
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      factors_[r] = Config::kChangesScores ? 1 : call.scale.sign;
      if constexpr (kIsQuantised) {
        factors_[r] *= split_kv::scale_of(args.key_scales, args, item.sequence,
                                          packed_rows_of<Config>(call, item, strip).at(r).head);
      }
    }
    is_scaled_ = kIsQuantised ? __any_sync(kAllLanes, factors_[0] != 1 || factors_[1] != 1)
                              : factors_[0] != 1;
    read_list();
  }

  DEVICE bool is_last() const { return key_ == first_; }

  // Returns false instead of going past the item's first block.
  DEVICE bool advance() {
    if (is_last()) return false;
    key_ -= Config::kBlockN;
    read_list();
    return true;
  }

  DEVICE void finish(Scores& products) const {
    if (is_scaled_) products.scale_rows(factors_);
    const auto rows = [&] { return packed_rows_of<Config>(args_.call, queued_.item(), strip_); };
    if constexpr (Config::kChangesScores) rows().change_scores(products, key_);
    if constexpr (Config::kKeyIndices) {
      hide_holes(products);
    } else if (key_ > shown_.end || (Config::kBoundedLeft && key_ < shown_.begin)) {
      rows().hide_band(products, key_);
    }
  }

 private:
  DEVICE void read_list() {
    UNROLL for (int i = 0; i < kListWords && Config::kKeyIndices; ++i) {
      slots_[i] = listed_slot(args_, queued_.item(), key_ + i * kWarpSize + lane());
    }
  }

  // A slot past the pool's end makes the rows NaN.
  DEVICE void hide_holes(Scores& scores) const {
    const Pages& pages = args_.call.pages;
    bool is_stray = false;
    UNROLL for (int i = 0; i < kListWords; ++i) {
      is_stray = is_stray || int(divide(max(slots_[i], 0), pages.size)) > pages.last;
      const u32 holes = __ballot_sync(kAllLanes, slots_[i] < 0);
      if (holes == 0) continue;
      const u32 own = holes >> 2 * lane_in_quad();
      UNROLL for (int j = 0; j < kWarpSize / 4 && i * kWarpSize / 4 + j < scores.kOwnColumns; ++j) {
        UNROLL for (int r = 0; r < kThreadRows; ++r) {
          if (own >> (j / 2 * 8 + j % 2) & 1) scores.at(r, i * kWarpSize / 4 + j) = -infinity();
        }
      }
    }
    if (__any_sync(kAllLanes, is_stray)) scores.at(0, 0) = scores.at(1, 0) = not_a_number();
  }

  const DecodeArguments& args_;
  QueuedItem queued_;
  int strip_;
  int key_;  // at which the present block starts
  int first_;
  Columns shown_;  // the first and the last key at which a block that needs no mask can start
  float factors_[kThreadRows];
  bool is_scaled_;
  int slots_[kListWords];
};

}  // namespace attnjit::kernel::serving
