// A paged KV cache: keys and values lie in a pool of pages, and each sequence has a row of the page
// table. A stray page is one whose number lies outside the pool.
#pragma once

#include "core/view.cuh"
#include "indexing/sequence.cuh"

namespace attnjit::kernel {

// What the table says about the source's first row. It is not asked about rows that are not in use.
DEVICE int look_up_page(const Source& from) {
  const Pages& pages = *from.pages;
  if (!uses(from.span, from.row)) return 0;
  return *address<int>(pages.table, from.sequence, 0,
                       divide(from.span.start + from.row, pages.size));
}

// Whether one of so many threads finds a page outside the pool among those of some keys. Its loads
// go out four at a time.
DEVICE bool finds_stray_page(const Pages& pages, const Sequence& sequence, int first_key,
                             int end_key, int rank, int ranks) {
  if (end_key <= first_key) return false;
  const int last = divide(sequence.keys.start + end_key - 1, pages.size);
  u32 highest = 0;
  NO_UNROLL for (int first = divide(sequence.keys.start + first_key, pages.size) + rank;
                 first <= last; first += 4 * ranks) {
    UNROLL for (int i = 0; i < 4; ++i) {
      highest =
          max(highest, *address<u32>(pages.table, sequence.index, 0, min(first + i * ranks, last)));
    }
  }
  return highest > u32(pages.last);
}

// The same rows in the pool, as far as that page goes. A stray page is clamped.
DEVICE Source in_page(const Source& from, int page) {
  const Pages& pages = *from.pages;
  const int earlier_rows = divide(from.span.start + from.row, pages.size) * pages.size.value;
  return {{from.span.start - earlier_rows, from.span.count, from.span.slots},
          from.row,
          from.head,
          min(max(page, 0), pages.last)};
}

template <bool kEvenHeads>
DEVICE const char* first_row_of(const MatrixView& view, const Source& from) {
  return row_address<kEvenHeads>(view, from.batch, from.head, from.span.start + from.row);
}

// The address of a row so much further on.
template <bool kEvenHeads>
DEVICE const char* paged_row(const MatrixView& view, Source from, int further) {
  from.row += further;
  return first_row_of<kEvenHeads>(view, in_page(from, look_up_page(from)));
}

}  // namespace attnjit::kernel
