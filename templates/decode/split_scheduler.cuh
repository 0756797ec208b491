// The split-KV tile scheduler, after stream-K. A *unit* is one tile in one group of key heads, and
// its length is its keys, counted in stages. With all units of the batch laid end to end, each
// worker takes an equal *share* of the total. A split is what one share has of one unit, unless the
// SplitMode fixes the splits' bounds. Every warp works this out from the lengths by itself, so no
// kernel has to run first.
//
// In the key-parallel loop, all of a sequence's units count the keys that any of its queries sees.
// The row-parallel loop has prompts, whose tiles differ too much for that, and counts each tile's.
#pragma once

#include "decode/block.cuh"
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
  static constexpr int kStageKeys = decode::kStageKeys<Config>;
  static constexpr bool kCountsByTile =
      Config::kRowParallel && (Config::kBoundedLeft || Config::kBoundedRight);

 public:
  DEVICE explicit SplitScheduler(const DecodeArguments& args) : args_(&args) {
    u64 offset = Config::kRagged ? search_batch() : divide_batch();
    // NOLINTNEXTLINE(clang-analyzer-optin.cplusplus.UninitializedObject): nothing else is read
    if (!valid()) return;
    enter(segment_);
    if (kCountsByTile && own_.tiles > 1) {
      const auto length = [&](int tile) { return length_of(sequence_, tile); };
      enter_tile(search(own_.tiles, offset, length, [](u64 /*all_stages*/) { return true; }));
    }
    const u32 units = offset / own_.stages;
    unit_ += units;
    stage_ = offset - u64(units) * own_.stages;
    // A split with fixed bounds belongs to the share that it starts in.
    if (split_stages_ > 0 && stage_ > 0)
      move_to(min(divide_up(stage_, split_stages_) * split_stages_, own_.stages));
  }

  DEVICE bool valid() const { return left_ > 0; }
  DEVICE void advance() { move_to(end_stage()); }

  DEVICE Split split() const {
    const u32 head_group = kCountsByTile    ? unit_ % grid().head_groups
                           : own_.tiles > 1 ? unit_ / own_.tiles
                                            : unit_;
    const u32 tile = kCountsByTile ? unit_ / grid().head_groups : unit_ - head_group * own_.tiles;
    const int first_row = tile * Config::kBlockM;
    const int rows = min(rows_of(sequence_) - first_row, Config::kBlockM);
    const int key_head = (head_group - worker()) * grid().head_group_blocks.value + blockIdx.x;

    const Columns seen = mask_of(sequence_).seen_by(first_query(tile), queries_in(sequence_, tile));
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

  // A tile's splits together check the pages of all keys that the sequence sees.
  DEVICE Columns keys_to_check() const {
    const Mask<Config> mask = mask_of(sequence_);
    const int end = mask.seen_by(0, sequence_.queries.count).end;
    return {stage_ == 0 ? mask.begin(0) : own_.first_key + int(stage_) * kStageKeys,
            end_stage() == own_.stages ? end
                                       : min(own_.first_key + int(end_stage()) * kStageKeys, end)};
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

  // With key indices, each query is a sequence of its own.
  DEVICE int segments() const {
    const SequenceLayout& layout = args_->call.sequences;
    return Config::kKeyIndices ? layout.segments * layout.queries : layout.segments;
  }

  DEVICE Sequence sequence_in(int segment) const {
    const SequenceLayout& layout = args_->call.sequences;
    if constexpr (Config::kKeyIndices) {
      Sequence sequence = whole_entry(layout, divide(segment, args_->queries));
      sequence.queries = {segment - sequence.batch * layout.queries, 1, 1};
      return sequence;
    }
    return Config::kRagged ? sequence_at(layout, segment) : whole_entry(layout, segment);
  }

  DEVICE const Divisor& group() const { return args_->call.heads.gqa_ratio; }
  DEVICE int rows_of(const Sequence& sequence) const {
    return sequence.queries.slots * group().value;
  }
  DEVICE int first_query(u32 tile) const { return divide(tile * Config::kBlockM, group()); }
  DEVICE int queries_in(const Sequence& sequence, u32 tile) const {
    const u32 end = min((tile + 1) * Config::kBlockM, u32(rows_of(sequence)));
    return divide(end - 1, group()) + 1 - first_query(tile);
  }

  // A sequence that is the other loop's has no tiles.
  DEVICE SequenceWork work_of(const Sequence& sequence, u32 tile) const {
    const Mask<Config> mask = mask_of(sequence);
    const int first = kCountsByTile ? first_query(tile) : 0;
    const int queries = kCountsByTile ? queries_in(sequence, tile) : sequence.queries.count;
    // Where blocks start must not go by which query comes first.
    const int begin = mask.begin(first) & (Config::kInvariant ? -kStageKeys : -1);
    const bool is_long = rows_of(sequence) > Config::kBlockM / 2;
    const bool is_own = Config::kLongBlockN == 0 || is_long == Config::kRowParallel;
    return {begin, divide_up(max(mask.seen_by(first, queries).end - begin, 1), kStageKeys),
            is_own ? divide_up(rows_of(sequence), Config::kBlockM) : 0};
  }

  DEVICE u64 length_of(const Sequence& sequence, u32 tile) const {
    return ptx::wide_product(grid().head_groups, work_of(sequence, tile).stages);
  }

  DEVICE u64 length_of(int segment) const {
    const Sequence sequence = sequence_in(segment);
    const SequenceWork work = work_of(sequence, 0);
    if (!kCountsByTile) return ptx::wide_product(work.tiles * grid().head_groups, work.stages);
    u64 length = 0;
    _Pragma("unroll 2") for (u32 i = 0; i < work.tiles; ++i) length += length_of(sequence, i);
    return length;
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
    const u64 start = select_share(each * segments());
    if (Config::kLongBlockN > 0 && !valid()) return 0;
    segment_ = start / each;
    return start - segment_ * each;
  }

  DEVICE u64 search_batch() {
    u64 offset = 0;
    const auto length = [&](int segment) { return length_of(segment); };
    segment_ = search(segments(), offset, length, [&](u64 all_stages) {
      offset = select_share(all_stages);
      return valid();
    });
    return offset;
  }

  // Which of so many items, laid end to end, holds `offset`, which then counts from that item.
  // `goes_on(total length)` is asked first. Each round narrows the search to one lane's items.
  template <class Length, class GoesOn>
  DEVICE static int search(int items, u64& offset, Length length, GoesOn goes_on) {
    NO_UNROLL for (int first = 0, count = items;;) {
      const int each = divide_up(count, kWarpSize);
      u64 own = 0;
      NO_UNROLL for (int i = lane() * each; i < min((lane() + 1) * each, count); ++i) {
        own += length(first + i);
      }
      u64 end = own;
      UNROLL for (int distance = 1; distance < kWarpSize; distance *= 2) {
        const u64 earlier = __shfl_sync(kAllLanes, end, lane() - distance);
        if (lane() >= distance) end += earlier;
      }
      if (count == items && !goes_on(__shfl_sync(kAllLanes, end, kWarpSize - 1))) return 0;
      const int holder = __popc(__ballot_sync(kAllLanes, end <= offset));
      offset -= __shfl_sync(kAllLanes, end - own, holder);
      first += holder * each;
      count = min(each, count - holder * each);
      if (count <= 1) return first;
    }
  }

  DEVICE void enter(int segment) {
    segment_ = segment;
    sequence_ = sequence_in(segment);
    enter_tile(0);
  }

  DEVICE void enter_tile(u32 tile) {
    own_ = work_of(sequence_, tile);
    unit_ = tile * grid().head_groups;
    if (Config::kInvariant) {
      split_stages_ = own_.stages;
    } else if (grid().split_mode != SplitMode::stream_k) {
      const bool has_least = grid().split_mode == SplitMode::batch_invariant;
      split_stages_ = grid().splits == 1 ? own_.stages : divide_up(own_.stages, grid().splits);
      if (has_least) split_stages_ = max(split_stages_, u32(kInvariantSplitKeys / kStageKeys));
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
    if (kCountsByTile && unit_ % grid().head_groups == 0) enter_tile(unit_ / grid().head_groups);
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
