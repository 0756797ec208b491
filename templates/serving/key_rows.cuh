// Where an item's keys lie: in a padded or packed tensor, in pages, or in the slots that a query
// lists. The producer looks a key up a block before it needs its place.
#pragma once

#include "serving/storage.cuh"

namespace attnjit::kernel::serving {

// A key's row in k and in v.
struct Slot {
  int batch;  // or page
  int row;
  bool is_present;
};

template <class Config>
class KeyRows {
 public:
  DEVICE KeyRows(const ServingArguments& args, const WorkItem& item)
      : head(item.key_head),
        args_(args),
        item_(item),
        first_(item.first_key),
        end_(min(item.end_key, item.sequence.keys.count)),
        start_(item.sequence.keys.start),
        entry_(Config::kPaged ? item.sequence.index : item.sequence.batch) {}

  // What the page table, or the query's list, says about a key.
  DEVICE int look_up(int key) const {
    if (Config::kKeyIndices) return listed_slot(args_, item_, key);
    if (!Config::kPaged || key >= end_) return 0;
    const Pages& pages = args_.call.pages;
    return *address<int>(pages.table, entry_, 0, divide(start_ + key, pages.size));
  }

  // Keys outside the item's own are not read, since a window's earlier pages may have been freed.
  DEVICE Slot slot_of(int key, int found) const {
    const bool is_used = key >= first_ && key < end_;
    const int row = Config::kKeyIndices ? max(found, 0) : start_ + key;
    if (!Config::kPaged && !Config::kKeyIndices) return {entry_, row, is_used};
    const Pages& pages = args_.call.pages;
    const int earlier_pages = divide(row, pages.size);
    const int page = Config::kKeyIndices ? earlier_pages : found;
    const bool is_in_pool = found >= 0 && page <= pages.last;
    return {is_in_pool ? page : 0, int(row - earlier_pages * pages.size.value),
            is_used && is_in_pool};
  }

  // Whether TMA can copy a block: all its keys are in use, and no box crosses a page's end.
  DEVICE bool has_boxes(int block) const {
    return !Config::kKeyIndices && args_.box_rows > 0 && block >= first_ &&
           block + Config::kBlockN <= end_ && (!Config::kPaged || starts_box(start_));
  }

  DEVICE bool starts_box(int row) const { return (row & (args_.box_rows - 1)) == 0; }

  int head;

 private:
  const ServingArguments& args_;
  const WorkItem& item_;
  int first_;
  int end_;
  int start_;
  int entry_;
};

}  // namespace attnjit::kernel::serving
