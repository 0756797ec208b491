// Sequence addressing, for padded, varlen and paged batches: which rows of the tensors a sequence
// has. Row and column indices everywhere else count from the start of their own sequence.
#pragma once

#include "core/base.cuh"
#include "core/fragment.cuh"

namespace attnjit::kernel {

// A sequence owns all its slots, and must write results to them. It reads only those that it uses.
DEVICE bool uses(const Span& span, int row) { return u32(row) < u32(span.count); }
DEVICE bool owns(const Span& span, int row) { return u32(row) < u32(span.slots); }

// The tensor's row for this one, or else a nearby one that is safe to read.
DEVICE int nearest_row(const Span& span, int row) {
  return max(span.start + min(row, span.count - 1), 0);
}

// For a batch in which every entry is one full-length sequence.
DEVICE Sequence whole_entry(const SequenceLayout& layout, int batch) {
  return {batch, batch, {0, layout.queries, layout.queries}, {0, layout.keys, layout.keys}, 0};
}

// Some rows of a packed tensor. There are none if `end` is not above `begin`.
struct RowRange {
  int begin;
  int end;

  DEVICE bool is_empty() const { return end <= begin; }
  DEVICE bool meets(const Span& span) const {
    return max(begin, span.start) < min(end, span.start + span.slots);
  }
  DEVICE void include(int from, int to) { *this = {min(begin, from), max(end, to)}; }
};

// The offsets of one side of a varlen batch (cu_seqlens). They come from device memory, and may
// hold anything.
struct Offsets {
  const int* starts;
  int segments;
  int rows;

  // An offset outside the tensor gives way to the one before it, and the last to the tensor's end.
  // That leaves its two sequences the rows that no other has.
  DEVICE RowRange range_of(int segment, int& is_broken) const {
    const RowRange given{start_of(segment), start_of(segment + 1)};
    if (u32(given.begin) <= u32(given.end) && u32(given.end) <= u32(rows)) return given;
    is_broken = 1;
    return {start_within(segment), start_within(segment + 1)};
  }

  // It lies within the tensor. The first and the last segment use none of their slots.
  DEVICE Span span_of(int segment, int& is_broken) const {
    const RowRange range = range_of(segment, is_broken);
    const int slots = max(range.end - range.begin, 0);
    return {range.begin, segment == 0 || segment == segments - 1 ? 0 : slots, slots};
  }

  // Where offsets decrease, the rows between them belong to several segments. This covers all such
  // rows that one of so many threads finds.
  DEVICE RowRange shared_rows(int rank, int ranks) const {
    RowRange shared{rows, 0};
    if (!starts) return shared;
    const int each = (segments + ranks - 1) / ranks;
    NO_UNROLL for (int i = rank * each; i < min((rank + 1) * each, segments); ++i) {
      int is_broken = 0;
      const RowRange range = range_of(i, is_broken);
      if (range.end < range.begin) shared.include(range.end, range.begin);
    }
    return shared;
  }

 private:
  DEVICE int start_of(int segment) const {
    return segment == 0 ? 0 : segment == segments ? rows : starts[segment - 1];
  }

  DEVICE int start_within(int segment) const {
    NO_UNROLL for (;; --segment) {
      if (const int start = start_of(segment); u32(start) <= u32(rows)) return start;
      if (segment == segments - 1) return rows;
    }
  }
};

DEVICE Offsets offsets_of(const SequenceLayout& layout, bool of_keys) {
  return {of_keys ? layout.key_starts : layout.query_starts, layout.segments,
          of_keys ? layout.keys : layout.queries};
}

DEVICE Span paged_span(const SequenceLayout& layout, int index, int& is_broken) {
  const int given = layout.key_starts ? layout.key_starts[index] : 0;
  const int start = min(max(given, 0), layout.keys);
  is_broken |= start != given;
  return {start, layout.keys - start, layout.keys - start};
}

// A sequence is broken if its offsets or length are out of range. It still addresses only its
// tensors. It sees all its slots if its length is at fault, so that its NaN statistics reach the
// gradients of the bias and of the functions' tensors.
DEVICE Sequence sequence_at(const SequenceLayout& layout, int segment) {
  Sequence sequence = whole_entry(layout, segment);
  if (layout.is_paged) sequence.keys = {};
  if (layout.query_starts) {
    sequence.index = max(min(segment - 1, layout.segments - 3), 0);
    sequence.batch = 0;
    sequence.queries = offsets_of(layout, false).span_of(segment, sequence.is_broken);
    if (!layout.is_paged)
      sequence.keys = offsets_of(layout, true).span_of(segment, sequence.is_broken);
    if (segment == 0 || segment == layout.segments - 1) {
      sequence.is_broken = 0;
      return sequence;
    }
  }
  if (layout.is_paged) {
    if (sequence.queries.count == 0) return sequence;
    sequence.keys = paged_span(layout, sequence.index, sequence.is_broken);
  }
  if (layout.key_lengths) {
    const u32 length = layout.key_lengths[sequence.index];
    sequence.is_broken |= length > u32(sequence.keys.slots);
    sequence.keys.count = min(length, u32(sequence.keys.slots));
  }
  return sequence;
}

// A score matrix has queries as rows and keys as columns, or with `key_rows` the reverse.
DEVICE Span rows_of(const Sequence& s, bool key_rows) { return key_rows ? s.keys : s.queries; }
DEVICE Span columns_of(const Sequence& s, bool key_rows) { return key_rows ? s.queries : s.keys; }

// Where some scores lie: their query head, and their first row and column.
struct Place {
  Sequence sequence;
  int head;
  int row;
  int column;

  DEVICE Place for_warp(int warp) const {
    return {sequence, head, row + warp * kStripRows, column};
  }
};

// The rows of a tensor that are to be copied: those of the span from `row` on.
struct Source {
  Span span;
  int row;
  int head;
  int batch;
  int sequence = 0;
  const Pages* pages = nullptr;  // of keys, for kernels that have pages
};

// The keys or the queries of a place. Under GQA, its query head maps to a key head here.
DEVICE Source source_of(const Call& call, const Place& place, bool keys, int row) {
  const int head = keys ? divide(place.head, call.heads.gqa_ratio) : place.head;
  const Sequence& own = place.sequence;
  return {keys ? own.keys : own.queries, row, head, own.batch, own.index,
          keys ? &call.pages : nullptr};
}

}  // namespace attnjit::kernel
