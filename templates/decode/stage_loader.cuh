// Each warp copies some of a stage's keys and values. A lane finds one key's rows, so a page may
// have any size, and keys may be listed one by one.
#pragma once

#include "decode/block.cuh"
#include "decode/split_scheduler.cuh"
#include "indexing/pages.cuh"
#include "warp_mma/stream.cuh"

namespace attnjit::kernel::decode {

// Runs ahead of the arithmetic, and on from one split into the next.
template <class Config>
class StageLoader {
  static constexpr int kWarpKeys = kStageKeys<Config> / kSizes<Config>.warps();
  static constexpr bool kLooksUp = Config::kPaged || Config::kKeyIndices;
  // A look-up returns only after the copies that came before it. So lanes that a stage leaves over
  // look up the next stages' keys, and then take turns.
  static constexpr int kBusyLanes = kLooksUp ? kWarpSize : kWarpKeys;
  // A block that starts at a fixed place may have keys from before the window, which are not read.
  static constexpr bool kSkipsKeys = Config::kInvariant && Config::kBoundedLeft;

 public:
  DEVICE StageLoader(const DecodeArguments& args, const SplitScheduler<Config>& scheduler, int warp)
      : args_(args), scheduler_(scheduler), warp_(warp) {
    start_split();
    look_up();
  }

  DEVICE void operator()(u32 stage) {
    if (!scheduler_.valid()) return;
    const Source own = locate();
    const int turn = kBusyLanes > kWarpKeys ? turn_ : 0;
    const int rows = keys_left_ - warp_ * kWarpKeys;
    const float hole = hole_of(own);
    u32 present = ptx::low_bits(max(rows, 0));
    if (Config::kKeyIndices || kSkipsKeys) present &= __ballot_sync(kAllLanes, hole == 0) >> turn;
    // A look-up that started after the copies would wait for them.
    if (kLooksUp) move_on();
    if (Config::kRowParallel || rows > 0) copy(stage, own, hole, present, turn);
    if (!kLooksUp) move_on();
  }

 private:
  // Lane `turn` has the warp's first key.
  DEVICE void copy(u32 stage, const Source& own, float hole, u32 present, int turn) const {
    const Block<Config> block(stage, Config::kRowParallel ? 0 : warp_);
    const int first = Config::kRowParallel ? warp_ * kWarpKeys : 0;
    const auto gather = [&](const auto& matrix, const MatrixView& view) {
      matrix.template gather<kWarpKeys>(first, first_row_of<Config::kEvenHeads>(view, own), turn,
                                        present);
    };
    gather(block.keys(), args_.k);
    if (!Config::kValuesInKeys) gather(block.values(), args_.v);

    const u32 row = lane() - turn;
    if (row >= kWarpKeys) return;
    const u32 offset = (first + row) * sizeof(float);
    const auto copy_scale = [&](u32 to, const StridedView& scales) {
      ptx::copy_word(
          to + offset,
          address(scales, args_.key_heads, own.batch, own.head, own.span.start + own.row),
          (present >> row & 1) != 0 ? sizeof(float) : 0);
    };
    if constexpr (Config::kTokenScales) {
      copy_scale(block.key_scales(), args_.key_scales);
      copy_scale(block.value_scales(), args_.value_scales);
    }
    if (Config::kKeyIndices) ptx::store_shared(block.holes() + offset, __float_as_uint(hole));
  }

  // Where this lane's key lies in k and v.
  DEVICE Source locate() const {
    if constexpr (Config::kKeyIndices) {
      const Divisor& page_size = args_.call.pages.size;
      const int slot = max(entry_, 0);
      const int page = divide(slot, page_size);
      return {{}, int(slot - page * page_size.value), own_.head, page};
    }
    return Config::kPaged ? in_page(with_pages(), entry_) : own_;
  }

  // As Block::holes has it.
  DEVICE float hole_of(const Source& located) const {
    if (kSkipsKeys) return own_.row < first_seen_ ? -infinity() : 0;
    if (!Config::kKeyIndices) return 0;
    return entry_ < 0 ? -infinity() : located.batch > args_.call.pages.last ? not_a_number() : 0;
  }

  DEVICE void start_split() {
    if (!scheduler_.valid()) return;
    const Split split = scheduler_.split();
    const Sequence& sequence = split.sequence;
    const int key = split.keys.begin + lane() % kBusyLanes / kWarpKeys * kStageKeys<Config> +
                    warp_ * kWarpKeys + lane() % kWarpKeys;
    const int head =
        Config::kTeam > 1 ? divide(split.key_head, args_.grid.head_parts) : split.key_head;
    own_ = {sequence.keys, key, head, sequence.batch,
            Config::kKeyIndices ? sequence.queries.start : sequence.index};
    keys_left_ = split.keys.end - split.keys.begin;
    first_seen_ = Mask<Config>(args_.call.band, sequence, false).begin(0);
  }

  DEVICE void move_on() {
    keys_left_ -= kStageKeys<Config>;
    turn_ = u32(turn_ + kWarpKeys) % kBusyLanes;
    if (turn_ == 0) own_.row += kBusyLanes / kWarpKeys * kStageKeys<Config>;
    if (keys_left_ <= 0) {
      turn_ = 0;
      scheduler_.advance();
      start_split();
    }
    // If the look-up's branch joins those above, ptxas takes the whole scheduler for divergent.
    if (kBusyLanes > kWarpKeys) ptx::pin(turn_);
    if (turn_ == 0) look_up();
  }

  DEVICE void look_up() {
    if (!kLooksUp || !scheduler_.valid()) return;
    if constexpr (Config::kKeyIndices) {
      const int* const list = address<int>(args_.key_indices, own_.batch, 0, own_.sequence);
      entry_ = uses(own_.span, own_.row) ? list[own_.row] : -1;
    } else {
      entry_ = look_up_page(with_pages());
    }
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
  Source own_;     // this lane's next key. With key indices, its sequence is the query.
  int entry_ = 0;  // for that key: its page, or its slot
  int turn_ = 0;
  int keys_left_;
  int first_seen_;
};

template <class Config>
using Stages = warp_mma::Stream<Config::kStages, kLayout<Config>.stage_bytes, StageLoader<Config>>;

}  // namespace attnjit::kernel::decode
