// The loads. All warps of the producer go through each work item together: the last block's
// keys, the queries, that block's values, and then the blocks before it. A lane looks up one key's
// page a block ahead.
//
// Quantised blocks are copied raw, and widened while the next block's copies are under way.
#pragma once

#include "indexing/pages.cuh"
#include "loops/split_kv/packed_rows.cuh"
#include "serving/draw.cuh"
#include "serving/gather.cuh"

namespace attnjit::kernel::serving {

template <class Config>
class Producer {
  using Memory = Storage<Config>;
  static constexpr int kKeyBytes = Memory::kIsQuantised ? 1 : sm90::kElementBytes;
  using Keys = Gather<Config, Config::kBlockN, Config::kHeadSize, kKeyBytes>;
  using Values = Gather<Config, Config::kBlockN, Config::kValueSize, kKeyBytes>;
  using Queries = Gather<Config, sm90::kGroupRows, Config::kHeadSize - Config::kHeldColumns>;

 public:
  DEVICE Producer(const ServingArguments& args, Memory storage)
      : args_(args),
        draw_(args),
        items_(storage.queue()),
        queries_(storage.queries()),
        keys_(storage.keys()),
        values_(storage.values()),
        raw_blocks_(storage.base + Memory::kLayout.raw_blocks) {}

  DEVICE void run() {
    draw_.take_ticket();
    draw_.fetch_item();
    NO_UNROLL for (;; items_.advance()) {
      draw_.publish(items_);
      items_.wait();
      if (!items_.tile().item().exists) break;
      load(items_.tile().item());
    }
    if constexpr (Memory::kIsQuantised) widen_previous_block();
    draw_.finish();
    // A thread must outlast the copies that report to a barrier for it.
    ptx::commit_copies();
    ptx::wait_for_copies<0>();
  }

 private:
  // A key's row in its tensor.
  struct Slot {
    int batch;
    int row;
    bool is_present;
  };

  DEVICE void load(WorkItem& item) {
    const int first = first_block_of<Config>(item);
    int block = last_block_of<Config>(item);
    int entry = look_up(item, block);
    if (Config::kPaged && threadIdx.x == kWarpSize && item.sequence.queries.count > 0)
      item.sequence.is_broken |= args_.stray_pages[item.sequence.index];
    if (block == first) draw_.take_ticket();
    NO_UNROLL for (bool has_queries = false; block >= first; has_queries = true) {
      const Slot slot = slot_of(item, block, entry);
      block -= Config::kBlockN;
      // Loads return in order, so these go before the copies.
      if (block >= first) entry = look_up(item, block);
      if (block == first) draw_.take_ticket();
      if (block < first) draw_.fetch_item();

      const auto row_in = [&](const MatrixView& view) {
        return OwnRow{row_address<Config::kEvenHeads>(view, slot.batch, item.key_head, slot.row),
                      slot.is_present};
      };
      if constexpr (Memory::kIsQuantised) {
        const u32 raw = raw_block(blocks_);
        Keys::copy_raw(raw, row_in(args_.k));
        if (!Config::kValuesInKeys) Values::copy_raw(raw + kRawValues, row_in(args_.v));
        widen_previous_block();
        if (!has_queries) copy_queries(item);
      } else {
        fill(keys_, [&](auto tile) { Keys::copy(tile, row_in(args_.k)); });
        if (!has_queries) copy_queries(item);
        if constexpr (!Config::kValuesInKeys)
          fill(values_, [&](auto tile) { Values::copy(tile, row_in(args_.v)); });
      }
    }
  }

  // What the page table, or the query's list, says about this lane's key of a block.
  DEVICE int look_up(const WorkItem& item, int block) const {
    const int key = block + Keys::own_row();
    if (Config::kKeyIndices) return listed_slot(args_, item, key);
    if (!Config::kPaged || key >= item.end_key) return 0;
    const Pages& pages = args_.call.pages;
    return *address<int>(pages.table, item.sequence.index, 0,
                         divide(item.sequence.keys.start + key, pages.size));
  }

  // Keys outside the item's own are not read, since a window's earlier pages may have been freed.
  DEVICE Slot slot_of(const WorkItem& item, int block, int entry) const {
    const int key = block + Keys::own_row();
    const bool is_used = key >= item.first_key && key < item.end_key;
    const int row = Config::kKeyIndices ? max(entry, 0) : item.sequence.keys.start + key;
    if (!Config::kPaged && !Config::kKeyIndices) return {item.sequence.batch, row, is_used};
    const Pages& pages = args_.call.pages;
    const int earlier_pages = divide(row, pages.size);
    const int page = Config::kKeyIndices ? earlier_pages : entry;
    const bool is_in_pool = entry >= 0 && page <= pages.last;
    return {is_in_pool ? page : 0, int(row - earlier_pages * pages.size.value),
            is_used && is_in_pool};
  }

  template <class Ring, class Copy>
  DEVICE static void fill(Ring& ring, Copy copy) {
    ring.wait_until_empty();
    copy(ring.tile());
    ring.publish_copies();
    ring.advance();
  }

  DEVICE void copy_queries(const WorkItem& item) {
    fill(queries_, [&](auto tile) {
      const Sequence& sequence = item.sequence;
      NO_UNROLL for (int group = 0; group * sm90::kGroupRows < item.rows; ++group) {
        const int row = group * sm90::kGroupRows + Queries::own_row();
        const auto [query, head] = split_kv::packed_row(args_.call, item.key_head,
                                                        item.first_row + min(row, item.rows - 1));
        Queries::copy(tile.rows(group),
                      {row_address<Config::kEvenHeads>(args_.q, sequence.batch, head,
                                                       sequence.queries.start + query) +
                           Config::kHeldColumns * sm90::kElementBytes,
                       row < item.rows && sequence.queries.count > 0});
      }
    });
  }

  static constexpr int kRawValues = raw_bytes(Config::kBlockN, Config::kHeadSize);

  DEVICE u32 raw_block(u32 index) const {
    return raw_blocks_ + index % 2 * Memory::kLayout.raw_block_bytes;
  }

  // Ends the present block's group of copies, which is empty after the last block.
  DEVICE void widen_previous_block() {
    ptx::commit_copies();
    if (blocks_++ == 0) return;
    ptx::wait_for_copies<1>();
    widen<Keys>(keys_, raw_block(blocks_));
    if constexpr (!Config::kValuesInKeys) widen<Values>(values_, raw_block(blocks_) + kRawValues);
  }

  template <class Matrix, class Ring>
  DEVICE static void widen(Ring& ring, u32 raw) {
    ring.wait_until_empty();
    Matrix::widen(ring.tile(), raw);
    ptx::fence_async_proxy();
    ring.publish();
    ring.advance();
  }

  const ServingArguments& args_;
  Draw draw_;
  typename Memory::ItemQueue items_;
  typename Memory::QueryRing queries_;
  typename Memory::KeyRing keys_;
  typename Memory::ValueRing values_;
  u32 raw_blocks_;
  u32 blocks_ = 0;  // that were copied raw
};

}  // namespace attnjit::kernel::serving
