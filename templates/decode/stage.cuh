// A stage has a block of keys and values for each warp to copy. Each lane finds one key's rows, so
// a page may have any size.
#pragma once

#include "decode/pieces.cuh"
#include "indexing/pages.cuh"
#include "warp_mma/tile.cuh"

namespace attnjit::kernel::decode {

// Two bytes count as one element.
template <class Config, int kColumns>
using Block = portable::SharedTile<Config, Config::kBlockN,
                                   Config::kBytes == Bytes::none ? kColumns : kColumns / 2>;

template <class Config>
struct Stage {
  using Keys = Block<Config, Config::kHeadSize>;
  using Values = Block<Config, Config::kValueSize>;
  static constexpr int kBlockBytes = Keys::kBytes + Values::kBytes;

  u32 address;

  DEVICE Keys keys(int block) const { return {address + block * kBlockBytes}; }
  DEVICE Values values(int block) const { return {keys(block).address + Keys::kBytes}; }
};

// Runs ahead of the arithmetic, and on from one piece into the next.
template <class Config>
class StageLoader {
 public:
  DEVICE StageLoader(const DecodeArguments& args, const PieceCursor<Config>& cursor, int warp)
      : args_(args), cursor_(cursor), warp_(warp) {
    start_piece();
    look_up();
  }

  DEVICE void operator()(u32 address) {
    if (!cursor_.valid()) return;
    const Source own = Config::kPaged ? in_page(with_pages(), page_) : own_;
    const int rows = keys_left_ - warp_ * Config::kBlockN;
    // A look-up that started after the copies would wait for them.
    move_on();
    if (rows <= 0) return;
    const Stage<Config> stage{address};
    stage.keys(warp_).gather(first_row_of<Config::kEvenHeads>(args_.k, own), rows);
    stage.values(warp_).gather(first_row_of<Config::kEvenHeads>(args_.v, own), rows);
  }

 private:
  DEVICE void start_piece() {
    if (!cursor_.valid()) return;
    const Piece piece = cursor_.piece();
    const int key = piece.keys.begin + warp_ * Config::kBlockN + lane() % Config::kBlockN;
    own_ = {piece.sequence.keys, key, piece.key_head, piece.sequence.batch, piece.sequence.index};
    keys_left_ = piece.keys.end - piece.keys.begin;
  }

  DEVICE void move_on() {
    own_.row += cursor_.kStageKeys;
    keys_left_ -= cursor_.kStageKeys;
    if (keys_left_ <= 0) {
      cursor_.advance();
      start_piece();
    }
    look_up();
  }

  DEVICE void look_up() {
    if (Config::kPaged && cursor_.valid()) page_ = look_up_page(with_pages());
  }

  // Carried round the loop, the pointer would become a generic one, whose loads queue behind
  // copies.
  DEVICE Source with_pages() const {
    Source source = own_;
    source.pages = &args_.call.pages;
    return source;
  }

  const DecodeArguments& args_;
  PieceCursor<Config> cursor_;
  int warp_;
  Source own_;  // this lane's key in the next stage
  int page_;
  int keys_left_;
};

}  // namespace attnjit::kernel::decode
