// The loads. All warps of the producer go through each work item together: the last block's keys,
// the queries, that block's values, and then the blocks before it.
//
// TMA copies the blocks that consist of whole boxes, since it leaves the multiprocessor's load path
// to the consumers. Threads gather all others. Quantised blocks are copied raw, and widened while
// the next block's copies are under way.
#pragma once

#include "loops/split_kv/packed_rows.cuh"
#include "serving/draw.cuh"
#include "serving/gather.cuh"
#include "serving/key_rows.cuh"

namespace attnjit::kernel::serving {

template <class Config>
class Producer {
  using Memory = Storage<Config>;
  static constexpr int kKeyBytes = Memory::kIsQuantised ? 1 : sm90::kElementBytes;
  using Keys = Gather<Config, Config::kBlockN, kBlockColumns<Config>.keys, kKeyBytes>;
  using Values = Gather<Config, Config::kBlockN, kBlockColumns<Config>.values, kKeyBytes>;
  using Queries = Gather<Config, sm90::kGroupRows, Config::kHeadSize - Config::kHeldColumns>;

 public:
  DEVICE Producer(const ServingArguments& args, Memory storage, int warp)
      : args_(args),
        warp_(warp),
        draw_(args),
        items_(storage.queue()),
        queries_(storage.queries()),
        keys_(storage.keys()),
        values_(storage.values()),
        raw_(storage.raw(warp)) {}

  DEVICE void run() {
    if (args_.box_rows > 0 && threadIdx.x == kWarpSize) {
      ptx::prefetch_tensor_map(args_.key_boxes);
      ptx::prefetch_tensor_map(args_.value_boxes);
    }
    const bool rehearses = blockIdx.x < args_.rehearsing_blocks;
    if (rehearses && threadIdx.x == 0) items_.tile().item() = rehearsal();
    NO_UNROLL for (int item = rehearses ? -1 : 0;; ++item, items_.advance()) {
      if (item == 0) draw_.start(warp_);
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
  // While the plan is made, a few blocks go through an item of an empty sequence, which reads and
  // writes nothing. That brings the instructions to L2 for all, and saves a step up to 7 us.
  DEVICE static WorkItem rehearsal() {
    WorkItem item{};
    item.rows = Config::kBlockM;
    item.end_key = 2 * Config::kBlockN;
    item.splits = item.exists = 1;
    return item;
  }

  // This lane's key of a block.
  struct OwnKey {
    Slot slot;
    int head;
    int row;         // in the block
    bool has_boxes;  // the block
    bool starts_box;

    DEVICE OwnRow row_in(const MatrixView& view) const {
      return {row_address<Config::kEvenHeads>(view, slot.batch, head, slot.row), slot.is_present};
    }
  };

  DEVICE void load(WorkItem& item) {
    const KeyRows<Config> rows(args_, item);
    const int first = first_block_of<Config>(item);
    int block = last_block_of<Config>(item);
    const int own_row = Keys::own_row();
    int found = rows.look_up(block + own_row);
    if (Config::kPaged && threadIdx.x == kWarpSize && item.sequence.queries.count > 0)
      item.sequence.is_broken |= args_.stray_pages[item.sequence.index];
    if (block == first) draw_.take_ticket();
    NO_UNROLL for (bool has_queries = false; block >= first; has_queries = true) {
      const OwnKey key{rows.slot_of(block + own_row, found), rows.head, own_row,
                       rows.has_boxes(block), Keys::owns_row() && rows.starts_box(own_row)};
      block -= Config::kBlockN;
      // Loads return in order, so these go before the copies.
      if (block >= first) found = rows.look_up(block + own_row);
      if (block == first) draw_.take_ticket();
      if (block < first) draw_.fetch_item();

      if constexpr (Memory::kIsQuantised) {
        copy_raw(key);
        widen_previous_block();
        if (!has_queries) copy_queries(item);
      } else {
        const auto copy_keys = [&] { copy<Keys>(keys_, args_.k, args_.key_boxes, key); };
        const auto copy_values = [&] { copy<Values>(values_, args_.v, args_.value_boxes, key); };
        Config::kValuesInKeys ? copy_values() : copy_keys();  // a latent row starts with those
        if (!has_queries) copy_queries(item);
        Config::kValuesInKeys ? copy_keys() : copy_values();
      }
    }
  }

  template <class Matrix, class Ring>
  DEVICE void copy(Ring& ring, const MatrixView& view, const TensorMap& boxes, const OwnKey& key) {
    const auto tile = ring.tile();
    ring.wait_until_empty();
    if (key.has_boxes) {
      // The first warp speaks for all the bytes. The stage cannot be full before it has.
      const u32 barrier = ring.publish_expecting(threadIdx.x == 0 ? tile.kBytes : 0);
      if (key.starts_box) {
        UNROLL for (int panel = 0; panel < tile.kPanels; ++panel) {
          ptx::tma_load(tile.address + panel * tile.kPanelBytes + key.row * kSwizzleBytes, barrier,
                        boxes, panel * sm90::kBoxColumns, key.slot.row, key.head, key.slot.batch);
        }
      }
    } else {
      Matrix::copy(tile, key.row_in(view));
      ring.publish_copies();
    }
    ring.advance();
  }

  DEVICE void copy_queries(const WorkItem& item) {
    const Sequence& sequence = item.sequence;
    queries_.wait_until_empty();
    NO_UNROLL for (int group = 0; group * sm90::kGroupRows < item.rows; ++group) {
      const int row = group * sm90::kGroupRows + Queries::own_row();
      const auto [query, head] =
          split_kv::packed_row(args_.call, item.key_head, item.first_row + min(row, item.rows - 1));
      const char* const first = row_address<Config::kEvenHeads>(args_.q, sequence.batch, head,
                                                                sequence.queries.start + query);
      Queries::copy(queries_.tile().rows(group),
                    {first + Config::kHeldColumns * sm90::kElementBytes,
                     row < item.rows && sequence.queries.count > 0});
    }
    queries_.publish_copies();
    queries_.advance();
  }

  // A warp's rows are one box. It has itself widened what the stage held, two blocks ago.
  DEVICE void copy_raw(const OwnKey& key) {
    const auto raw = raw_.tile();
    if (key.has_boxes) {
      const u32 barrier = raw_.publish_expecting(raw.kBytes);
      const auto [page, row, is_present] = key.slot;
      if (lane() == 0) {
        ptx::tma_load(raw.keys(), barrier, args_.key_boxes, 0, row, 0, key.head, page);
        ptx::tma_load(raw.values(), barrier, args_.value_boxes, 0, row, 0, key.head, page);
      }
    } else {
      Keys::copy_raw(raw.keys(), key.row_in(args_.k));
      Values::copy_raw(raw.values(), key.row_in(args_.v));
      raw_.publish_copies();
    }
  }

  DEVICE void widen_previous_block() {
    if (has_raw_block_) {
      const auto previous = raw_.previous();
      previous.wait();
      widen<Keys>(keys_, previous.tile().keys());
      widen<Values>(values_, previous.tile().values());
    }
    has_raw_block_ = true;
    raw_.advance();
  }

  template <class Matrix, class Ring>
  DEVICE static void widen(Ring& ring, u32 raw) {
    ring.wait_until_empty();
    Matrix::widen(ring.tile(), raw);
    ptx::fence_async_proxy();
    ring.hand_over_if(true);
  }

  const ServingArguments& args_;
  int warp_;
  Draw draw_;
  typename Memory::ItemQueue items_;
  typename Memory::QueryRing queries_;
  typename Memory::KeyRing keys_;
  typename Memory::ValueRing values_;
  typename Memory::RawRing raw_;
  bool has_raw_block_ = false;
};

}  // namespace attnjit::kernel::serving
