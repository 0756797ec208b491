// Keys and values in a pool of pages. A sequence's rows count through its row of the table.
#pragma once

#include "sequence.cuh"
#include "view.cuh"

namespace attnjit::kernel {

// What the table says about the source's first row. It is not asked about rows that are not in use.
DEVICE int look_up_page(const Source& from) {
  const Pages& pages = *from.pages;
  if (!uses(from.span, from.row)) return 0;
  return *address<int>(pages.table, from.sequence, 0,
                       divide(from.span.start + from.row, pages.size));
}

// The same rows in the pool, as far as that page goes. A page that is not in the pool is clamped.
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
