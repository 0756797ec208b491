// What lies in a kernel's shared memory. layout.h says where.
#pragma once

#include "abi/serving_arguments.h"
#include "core/view.cuh"
#include "serving/layout.h"
#include "sm90/ring.cuh"
#include "sm90/tile.cuh"

namespace attnjit::kernel::serving {

// A work item, as the producer hands it to the consumers.
struct alignas(16) WorkItem : PlannedTile {
  int key_head;
  int exists;      // the last has no tile
  int has_splits;  // whether any tile of the plan has
};

struct QueuedItem {
  static constexpr int kBytes = kQueuedTileBytes;
  static_assert(sizeof(WorkItem) == kBytes);

  u32 address;

  DEVICE WorkItem& item() const {
    return *static_cast<WorkItem*>(__cvta_shared_to_generic(address));
  }
};

// Where an item's blocks of keys start. They lie at multiples of their size, whatever the tile.
template <class Config>
DEVICE int first_block_of(const WorkItem& item) {
  return u32(item.first_key) / Config::kBlockN * Config::kBlockN;
}

template <class Config>
DEVICE int last_block_of(const WorkItem& item) {
  return u32(max(item.end_key - 1, item.first_key)) / Config::kBlockN * Config::kBlockN;
}

// The slot that the item's query lists at this position. Past its list there are holes.
DEVICE int listed_slot(const DecodeArguments& args, const WorkItem& item, int position) {
  const Sequence& query = item.sequence;
  if (position >= min(item.end_key, query.keys.count)) return -1;
  return address<int>(args.key_indices, query.batch, 0, query.queries.start)[position];
}

template <class Config>
constexpr BlockColumns kBlockColumns = block_columns(Config::kHeadSize, Config::kValueSize,
                                                     Config::kValuesInKeys);

template <class Config>
struct QueryTile {
  using Rows = sm90::SharedTile<sm90::kGroupRows, Config::kHeadSize - Config::kHeldColumns>;
  static constexpr int kBytes = Config::kBlockM / sm90::kGroupRows * Rows::kBytes;

  u32 address;

  DEVICE Rows rows(int group) const { return {address + group * Rows::kBytes}; }
};

// A producer warp's rows of a quantised block.
template <class Config>
struct RawRows {
  static constexpr int kRows = Config::kBlockN / Config::kProducerWarps;
  static constexpr int kKeyBytes = raw_bytes(kRows, kBlockColumns<Config>.keys);
  static constexpr int kBytes = Config::kBytes == Bytes::none
                                    ? 0
                                    : kKeyBytes + raw_bytes(kRows, kBlockColumns<Config>.values);

  u32 address;

  DEVICE u32 keys() const { return address; }
  DEVICE u32 values() const { return address + kKeyBytes; }
};

// What the leader of a wide head leaves for the follower. Threads of the same index share rows.
template <class Config>
struct Handover {
  static constexpr int kBytes = handover_bytes(Config::kBlockN);

  u32 address;

  DEVICE sm90::SharedTile<sm90::kGroupRows, Config::kBlockN> weights() const { return {address}; }

  // After an item's last block, the totals take the weights' place.
  DEVICE u32 totals() const { return address + own_thread() * kChunkBytes; }

  DEVICE u32 factors() const { return address + weights_bytes(Config::kBlockN) + own_thread() * 8; }

  DEVICE static u32 own_thread() { return ptx::thread_read_afresh() % sm90::kGroupThreads; }
};

template <class Config>
struct Storage {
  static constexpr bool kIsQuantised = Config::kBytes != Bytes::none;
  static constexpr bool kIsWide = is_wide(Config::kHeadSize, Config::kValueSize);
  static constexpr Layout kLayout = layout_of({.head_size = Config::kHeadSize,
                                               .value_size = Config::kValueSize,
                                               .held_columns = Config::kHeldColumns,
                                               .block_m = Config::kBlockM,
                                               .block_n = Config::kBlockN,
                                               .stages = Config::kStages,
                                               .producer_warps = Config::kProducerWarps,
                                               .values_in_keys = Config::kValuesInKeys,
                                               .follower_lags = kIsWide && Config::kPingPong,
                                               .is_quantised = kIsQuantised});
  static_assert(kLayout.bytes == Config::kSharedBytes, "the launch must have the same layout");
  static constexpr int kGroups = 2;  // of consumers
  static constexpr int kWarps = kGroups * sm90::kGroupWarps;

  using Keys = sm90::SharedTile<Config::kBlockN, kBlockColumns<Config>.keys>;
  using Values = sm90::SharedTile<Config::kBlockN, kBlockColumns<Config>.values>;
  using KeyRing = sm90::Ring<Keys, kLayout.keys>;
  using ValueRing = sm90::Ring<Values, kLayout.values>;
  using QueryRing = sm90::Ring<QueryTile<Config>, kLayout.queries>;
  using RawRing = sm90::Ring<RawRows<Config>, kLayout.raw>;
  using HandoverRing = sm90::Ring<Handover<Config>, kLayout.handover>;
  using ItemQueue = sm90::Ring<QueuedItem, kLayout.queue>;

  u32 base;

  DEVICE KeyRing keys() const { return KeyRing(base); }
  DEVICE ValueRing values() const { return ValueRing(base); }
  DEVICE QueryRing queries() const { return QueryRing(base); }
  DEVICE RawRing raw(int warp) const { return RawRing(base, warp); }
  DEVICE HandoverRing handover() const { return HandoverRing(base); }
  DEVICE ItemQueue queue() const { return ItemQueue(base); }

  DEVICE void initialise() const {
    // Of a wide head, only the leader reads queries and keys. It has done with a latent row before
    // the follower has.
    constexpr int kScoringWarps = kIsWide ? sm90::kGroupWarps : kWarps;
    keys().initialise(kScoringWarps, Config::kProducerWarps);
    values().initialise(Config::kValuesInKeys ? sm90::kGroupWarps : kWarps, Config::kProducerWarps);
    queries().initialise(kScoringWarps, Config::kProducerWarps);
    UNROLL for (int warp = 0; warp < Config::kProducerWarps; ++warp) raw(warp).initialise(1);
    handover().initialise(sm90::kGroupWarps, sm90::kGroupWarps);
    queue().initialise(kWarps, Config::kProducerWarps);
    ptx::fence_async_proxy();
  }
};

}  // namespace attnjit::kernel::serving
