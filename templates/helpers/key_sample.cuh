// The keys of one head and sequence, and a sample of them.
#pragma once

#include "abi/helper_arguments.h"
#include "core/view.cuh"
#include "indexing/mask.cuh"
#include "ptx/memory.cuh"

namespace attnjit::kernel {

// Those that some query may see. The others may hold anything.
class VisibleKeys {
 public:
  DEVICE VisibleKeys(const CommonKeysArguments& args, u32 slot)
      : args_(args), head_(slot / args.table.sequences) {
    const SequenceLayout& layout = args.call.sequences;
    sequence_ = sequence_at(layout, slot % args.table.sequences + (layout.query_starts ? 1 : 0));
    const BandMask<true, true> band(args.call.band, sequence_, false);
    range = {band.begin(0), band.seen_by(0, sequence_.queries.count).end};
  }

  // Of a key in the range. Only a mask that all queries share can rule it out.
  DEVICE bool has(int key) const {
    constexpr float kHidingScore = -1e4;
    const ScoreChanges& changes = args_.call.changes;
    const auto is_shared = [](const StridedView& view) {
      return view.data && view.row_stride == 0;
    };
    const auto at = [&](const StridedView& view) {
      return address(view, args_.call.heads, sequence_.batch, head_, 0) +
             (sequence_.keys.start + key) * view.column_stride;
    };
    bool shown = !is_shared(changes.mask) || *at(changes.mask);
    shown &= !changes.key_mask.data || changes.masked_score > kHidingScore || *at(changes.key_mask);
    shown &=
        !is_shared(changes.bias) || load_element(args_.bias_type, at(changes.bias)) > kHidingScore;
    return shown;
  }

  DEVICE const char* row(int key) const {
    return row_address<false>(args_.k, sequence_.batch, divide(head_, args_.call.heads.gqa_ratio),
                              sequence_.keys.start + key);
  }

  Columns range;

 private:
  const CommonKeysArguments& args_;
  int head_;
  Sequence sequence_;
};

// One key for each lane of a warp. The warp reads them together, a column for each lane.
class KeySample {
 public:
  DEVICE KeySample(const CommonKeysArguments& args, const VisibleKeys& keys) : args_(args) {
    const long long count = keys.range.end - keys.range.begin;
    const auto start_of = [&](int own) { return keys.range.begin + int(own * count / kWarpSize); };
    int key = start_of(lane());
    const int end = min(max(start_of(lane() + 1), key + 1), count > 0 ? keys.range.end : key);
    // Most keys are visible, so those of a quick look need not wait for the masks.
    if (key < end && lane() % 8 == 7) ptx::prefetch_to_l2(keys.row(key));
    NO_UNROLL while (key < end && !keys.has(key)) key += 1;
    const u32 found = __ballot_sync(kAllLanes, key < end);
    if (found == 0) return;
    // Padding leaves the lanes at one end without a key, so all spread over the others.
    const int first = __ffs(int(found)) - 1;
    const int source = first + lane() * (kWarpSize - __clz(found) - first) / kWarpSize;
    key = __shfl_sync(kAllLanes, key, found >> source & 1 ? source : first);
    row_ = reinterpret_cast<u64>(keys.row(key));
  }

  DEVICE bool is_empty() const { return row_ == 0; }

  // In so many columns from `first` on for each lane, a warp apart, the values of evenly spread
  // keys. Beyond the last column they are zero.
  template <int kColumns, int kKeys>
  DEVICE void read(float (&values)[kColumns][kKeys], int first) const {
    u32 bits[kColumns][kKeys];
    const auto column = [&](int j) { return first + j * kWarpSize + lane(); };
    // With no branch among them, the loads need not wait for each other.
    UNROLL for (int i = 0; i < kKeys; ++i) {
      const char* const row = row_of((i + 1) * kWarpSize / kKeys - 1);
      UNROLL for (int j = 0; j < kColumns; ++j) bits[j][i] = bits_at(args_, row, column(j));
    }
    UNROLL for (int i = 0; i < kColumns * kKeys; ++i) {
      const u32 own = column(i / kKeys) < args_.head_size ? bits[i / kKeys][i % kKeys] : 0;
      values[i / kKeys][i % kKeys] = args_.type == Element::f16
                                         ? ptx::unpack<Element::f16>(own, false)
                                         : ptx::unpack<Element::bf16>(own, false);
    }
  }

  // Of that column, or else of the last.
  DEVICE static u32 bits_at(const CommonKeysArguments& args, const char* row, int column) {
    return *reinterpret_cast<const unsigned short*>(row + min(column, args.head_size - 1) *
                                                              args.k.column_stride);
  }

 private:
  DEVICE const char* row_of(int sampler) const {
    const u32 low = __shfl_sync(kAllLanes, u32(row_), sampler);
    const u32 high = __shfl_sync(kAllLanes, u32(row_ >> 32), sampler);
    return reinterpret_cast<const char*>(u64(high) << 32 | low);
  }

  const CommonKeysArguments& args_;
  u64 row_ = 0;  // the address of this lane's key
};

}  // namespace attnjit::kernel
