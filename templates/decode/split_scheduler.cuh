// The split-KV tile scheduler, after stream-K. A *unit* is one tile in one group of key heads, and
// its length is its keys, counted in stages. With all units of the batch laid end to end, each
// worker takes an equal *share* of the total. A split is what one share has of one unit, unless the
// SplitMode fixes the splits' bounds. Every warp works this out from the lengths by itself, so no
// kernel has to run first.
#pragma once

#include "abi/decode_arguments.h"
#include "indexing/mask.cuh"

namespace attnjit::kernel::decode {

DEVICE u32 divide_up(u32 count, u32 size) { return (count + size - 1) / size; }

// A tile, and some of its keys.
struct Split {
  Sequence sequence;
  int key_head;
  int first_row;
  int rows;
  Columns keys;
  u32 index;  // among the tile's splits; under stream-K, only whether it is zero counts
  u32 count;  // of those splits; exact where `index` is zero, and otherwise at least two
};

template <class Config>
class SplitScheduler {
 public:
  static constexpr int kStageKeys = Config::kBlockM / kStripRows * Config::kBlockN;

  DEVICE explicit SplitScheduler(const DecodeArguments& args) : args_(&args) {
    const u64 offset = Config::kRagged ? search_batch() : divide_batch();
    // NOLINTNEXTLINE(clang-analyzer-optin.cplusplus.UninitializedObject): nothing else is read
    if (!valid()) return;
    enter(segment_);
    unit_ = offset / own_.stages;
    stage_ = offset - u64(unit_) * own_.stages;
    // A split with fixed bounds belongs to the share that it starts in.
    if (split_stages_ > 0 && stage_ > 0)
      move_to(min(divide_up(stage_, split_stages_) * split_stages_, own_.stages));
  }

  DEVICE bool valid() const { return left_ > 0; }
  DEVICE void advance() { move_to(end_stage()); }

  DEVICE Split split() const {
    const Divisor& group = args_->call.heads.gqa_ratio;
    const u32 head_group = own_.tiles > 1 ? unit_ / own_.tiles : unit_;
    const int first_row = (unit_ - head_group * own_.tiles) * Config::kBlockM;
    const int rows = min(int(sequence_.queries.slots * group.value) - first_row, Config::kBlockM);
    const int key_head = (head_group - worker()) * grid().head_group_blocks.value + blockIdx.x;

    // A unit's length counts the keys that any of the sequence's queries sees. This tile may see
    // fewer.
    const int first_query = divide(first_row, group);
    const Columns seen = mask_of(sequence_).seen_by(
        first_query, divide(first_row + rows - 1, group) + 1 - first_query);
    const u32 first_stage = max(int(stage_), (seen.begin - own_.first_key) / kStageKeys);
    const Columns keys{own_.first_key + int(first_stage) * kStageKeys,
                       min(own_.first_key + int(end_stage()) * kStageKeys, seen.end)};
    if (split_stages_ > 0) {
      return {sequence_,
              key_head,
              first_row,
              rows,
              keys,
              stage_ / split_stages_,
              divide_up(own_.stages, split_stages_)};
    }
    const u32 later = divide_up(own_.stages - end_stage(), share_);
    return {sequence_, key_head, first_row, rows, keys, stage_, 1 + (stage_ > 0) + later};
  }

  // The split's keys, with those that only the sequence's other tiles see.
  DEVICE Columns scheduled_keys() const {
    return {own_.first_key + int(stage_) * kStageKeys,
            min(own_.first_key + int(end_stage()) * kStageKeys,
                mask_of(sequence_).seen_by(0, sequence_.queries.count).end)};
  }

 private:
  // A sequence has a unit for each of its tiles in each group of key heads.
  struct SequenceWork {
    int first_key;
    u32 stages;  // of one unit. One that sees nothing still has its rows to write.
    u32 tiles;
  };

  DEVICE const DecodeGrid& grid() const { return args_->grid; }
  DEVICE u32 worker() const { return divide(blockIdx.x, grid().head_group_blocks); }

  DEVICE Mask<Config> mask_of(const Sequence& sequence) const {
    return {args_->call.band, sequence, false};
  }

  DEVICE Sequence sequence_in(int segment) const {
    const SequenceLayout& layout = args_->call.sequences;
    return Config::kRagged ? sequence_at(layout, segment) : whole_entry(layout, segment);
  }

  DEVICE SequenceWork work_of(const Sequence& sequence) const {
    const Mask<Config> mask = mask_of(sequence);
    const int keys = mask.seen_by(0, sequence.queries.count).end - mask.begin(0);
    return {mask.begin(0), divide_up(max(keys, 1), kStageKeys),
            divide_up(sequence.queries.slots * args_->call.heads.gqa_ratio.value, Config::kBlockM)};
  }

  DEVICE u64 length_of(int segment) const {
    const SequenceWork work = work_of(sequence_in(segment));
    return ptx::wide_product(work.tiles * grid().head_groups, work.stages);
  }

  // Divides the batch among the workers, and returns where this one's share starts.
  DEVICE u64 select_share(u64 all_stages) {
    const u64 share = (all_stages + grid().workers - 1) / grid().workers;
    const u64 start = worker() * share;
    share_ = share < 1u << 30 ? share : 1u << 30;
    left_ = start + share < all_stages ? share : all_stages - start;
    return start;
  }

  // These two find the share's first segment, and return how far into that it starts.
  DEVICE u64 divide_batch() {
    const u64 each = length_of(0);
    const u64 start = select_share(each * args_->call.sequences.segments);
    segment_ = start / each;
    return start - segment_ * each;
  }

  // Each round narrows the search to one lane's segments.
  DEVICE u64 search_batch() {
    const int segments = args_->call.sequences.segments;
    u64 offset = 0;
    NO_UNROLL for (int count = segments;;) {
      const int each = divide_up(count, kWarpSize);
      u64 own = 0;
      NO_UNROLL for (int i = lane() * each; i < min((lane() + 1) * each, count); ++i) {
        own += length_of(segment_ + i);
      }
      u64 end = own;
      UNROLL for (int distance = 1; distance < kWarpSize; distance *= 2) {
        const u64 earlier = __shfl_sync(kAllLanes, end, lane() - distance);
        if (lane() >= distance) end += earlier;
      }
      if (count == segments) offset = select_share(__shfl_sync(kAllLanes, end, kWarpSize - 1));
      if (!valid()) return 0;
      const int holder = __popc(__ballot_sync(kAllLanes, end <= offset));
      offset -= __shfl_sync(kAllLanes, end - own, holder);
      segment_ += holder * each;
      count = min(each, count - holder * each);
      if (count <= 1) return offset;
    }
  }

  DEVICE void enter(int segment) {
    segment_ = segment;
    sequence_ = sequence_in(segment);
    own_ = work_of(sequence_);
    unit_ = 0;
    if (grid().split_mode == SplitMode::fixed_count)
      split_stages_ = grid().splits == 1 ? own_.stages : divide_up(own_.stages, grid().splits);
    if (grid().split_mode == SplitMode::batch_invariant) {
      const u32 splits = max(grid().splits / max(sequence_.queries.count, 1), 1u);
      split_stages_ = max(divide_up(own_.stages, splits), u32(kInvariantSplitKeys / kStageKeys));
    }
  }

  DEVICE u32 end_stage() const {
    const long long most = split_stages_ > 0 ? split_stages_ : left_;
    return stage_ + most < own_.stages ? stage_ + most : own_.stages;
  }

  DEVICE void move_to(u32 stage) {
    left_ -= stage - stage_;
    stage_ = stage;
    if (stage_ < own_.stages) return;
    stage_ = 0;
    ++unit_;
    NO_UNROLL while (valid() && unit_ == own_.tiles * grid().head_groups) enter(segment_ + 1);
  }

  const DecodeArguments* args_;
  long long left_;  // of the share
  u32 share_;
  int segment_ = 0;
  Sequence sequence_;
  SequenceWork own_;
  u32 split_stages_ = 0;  // zero under stream-K
  u32 unit_;
  u32 stage_;
};

}  // namespace attnjit::kernel::decode
