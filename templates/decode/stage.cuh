// A stage has a block of keys and values for each warp to copy. Each lane finds one key's rows, so
// a page may have any size.
#pragma once

#include "decode/layout.h"
#include "decode/split_scheduler.cuh"
#include "indexing/pages.cuh"
#include "warp_mma/tile.cuh"

namespace attnjit::kernel::decode {

template <class Config, int kColumns>
using Block = warp_mma::SharedTile<Config, Config::kBlockN,
                                   stored_columns(kColumns, Config::kBytes != Bytes::none)>;

template <class Config>
struct Stage {
  using Keys = Block<Config, Config::kHeadSize>;
  using Values = Block<Config, Config::kValueSize>;
  static constexpr StageLayout kLayout =
      stage_layout({.element_bytes = bytes_of(Config::kType),
                    .head_size = Config::kHeadSize,
                    .value_size = Config::kValueSize,
                    .block_m = Config::kBlockM,
                    .block_n = Config::kBlockN,
                    .is_quantised = Config::kBytes != Bytes::none});
  static_assert(kLayout.bytes == Config::kStageBytes, "the launch must have the same layout");

  u32 address;

  DEVICE Keys keys(int block) const { return {address + block * kLayout.block_bytes}; }
  DEVICE Values values(int block) const { return {keys(block).address + kLayout.block_values}; }
};

// Runs ahead of the arithmetic, and on from one split into the next.
template <class Config>
class StageLoader {
 public:
  DEVICE StageLoader(const DecodeArguments& args, const SplitScheduler<Config>& scheduler, int warp)
      : args_(args), scheduler_(scheduler), warp_(warp) {
    start_split();
    look_up();
  }

  DEVICE void operator()(u32 address) {
    if (!scheduler_.valid()) return;
    const Source own = Config::kPaged ? in_page(with_pages(), page_) : own_;
    const int rows = keys_left_ - warp_ * Config::kBlockN;
    // A look-up of a page that started after the copies would wait for them.
    if (Config::kPaged) move_on();
    if (rows > 0) {
      const Stage<Config> stage{address};
      stage.keys(warp_).gather(first_row_of<Config::kEvenHeads>(args_.k, own), rows);
      stage.values(warp_).gather(first_row_of<Config::kEvenHeads>(args_.v, own), rows);
    }
    if (!Config::kPaged) move_on();
  }

 private:
  DEVICE void start_split() {
    if (!scheduler_.valid()) return;
    const Split split = scheduler_.split();
    const int key = split.keys.begin + warp_ * Config::kBlockN + lane() % Config::kBlockN;
    own_ = {split.sequence.keys, key, split.key_head, split.sequence.batch, split.sequence.index};
    keys_left_ = split.keys.end - split.keys.begin;
  }

  DEVICE void move_on() {
    own_.row += scheduler_.kStageKeys;
    keys_left_ -= scheduler_.kStageKeys;
    if (keys_left_ <= 0) {
      scheduler_.advance();
      start_split();
    }
    look_up();
  }

  DEVICE void look_up() {
    if (Config::kPaged && scheduler_.valid()) page_ = look_up_page(with_pages());
  }

  // Carried round the loop, the pointer would become a generic one, whose loads queue behind
  // copies.
  DEVICE Source with_pages() const {
    Source source = own_;
    source.pages = &args_.call.pages;
    return source;
  }

  const DecodeArguments& args_;
  SplitScheduler<Config> scheduler_;
  int warp_;
  Source own_;  // this lane's key in the next stage
  int page_;
  int keys_left_;
};

}  // namespace attnjit::kernel::decode
