// Which work a block has. The *entries* of a call are the batch entries or groups that share a
// bias. A block takes a tile of one head in several entries at once, so that it reads the bias once
// for all of them.
#pragma once

#include "tile_order.cuh"
#include "view.cuh"

namespace attnjit::kernel::pair {

// The rows of one tensor, in a block's first entry and those after it.
struct EntryRows {
  char* first;
  long long entry_stride;
  long long row_stride;

  // It has one batch entry and one head.
  DEVICE MatrixView of_entry(int entry) const {
    return {{first + entry * entry_stride, 0, 0, row_stride}, 0, 0, {}, 0};
  }
};

template <class Config>
class Share {
 public:
  // Heads come first, since their rows share lines of memory.
  DEVICE explicit Share(const Pipeline& pipeline) : call_(pipeline.call), grid_(pipeline.pair) {
    u32 rest = blockIdx.x;
    const auto next = [&](const Divisor& count) {
      const u32 whole = rest;
      rest = divide(whole, count);
      return int(whole - rest * count.value);
    };
    head = next(grid_.heads);
    row = next(grid_.row_tiles) * Config::kBlockM;
    column = next(grid_.column_tiles) * Config::kBlockN;
    slice = next(grid_.slices);
    outer = int(rest);
    entries = min(grid_.slice_entries, grid_.entries - slice * grid_.slice_entries);
  }

  DEVICE Place place(int entry) const {
    const int own = slice * grid_.slice_entries + entry;
    return {whole_entry(call_.sequences, grid_.entries_are_groups ? outer : own),
            grid_.entries_are_groups ? own * int(grid_.heads.value) + head : head, row, column};
  }

  DEVICE Tile tile(int entry) const { return {place(entry).sequence, place(entry).head, row}; }

  // A block with too few entries works on its last one again, and stores nothing of that.
  DEVICE int nearest(int entry) const { return min(entry, entries - 1); }

  DEVICE EntryRows rows(const MatrixView& view, bool of_keys) const {
    return along_entries(view.row_stride, [&](const Place& at) {
      const Source from = source_of(call_, at, of_keys, 0);
      return row_address<false>(view, from.batch, from.head, 0);
    });
  }

  DEVICE EntryRows terms(const RowView& view) const {
    return along_entries(view.row_stride, [&](const Place& at) {
      return address(view, at.sequence.batch, at.head, 0);
    });
  }

  // Each key is a row.
  DEVICE EntryRows key_mask() const {
    const StridedView& view = call_.changes.key_mask;
    return along_entries(view.column_stride, [&](const Place& at) {
      return address(view, call_.heads, at.sequence.batch, at.head);
    });
  }

  int outer;  // the batch entry, if entries are groups
  int slice;  // of the entries
  int entries;
  int head;  // within an entry
  int row;
  int column;

 private:
  template <class Address>
  DEVICE EntryRows along_entries(long long row_stride, Address address_at) const {
    char* const first = address_at(place(0));
    return {first, address_at(place(1)) - first, row_stride};
  }

  const Call& call_;
  const PairGrid& grid_;
};

}  // namespace attnjit::kernel::pair
