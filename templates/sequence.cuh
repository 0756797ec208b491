// Sequence addressing: which rows of the tensors a sequence has. Row and column indices everywhere
// else count from the start of their own sequence.
#pragma once

#include "base.cuh"
#include "fragment.cuh"

namespace attnjit::kernel {

DEVICE bool uses(const Span& span, int row) { return u32(row) < u32(span.count); }
DEVICE bool owns(const Span& span, int row) { return u32(row) < u32(span.slots); }

// The tensor's row for this one, or else a nearby one that is safe to read.
DEVICE int nearest_row(const Span& span, int row) {
  return max(span.start + min(row, span.count - 1), 0);
}

DEVICE Sequence whole_entry(const SequenceLayout& layout, int batch) {
  return {batch, batch, {0, layout.queries, layout.queries}, {0, layout.keys, layout.keys}};
}

// Offsets come from device memory, so they are clamped: whatever they hold, each span lies within
// the tensor.
DEVICE Span packed_span(const int* starts, int segment, int segments, int rows) {
  const bool first = segment == 0;
  const bool last = segment == segments - 1;
  const int start = first ? 0 : min(max(starts[segment - 1], 0), rows);
  const int slots = (last ? rows : min(max(starts[segment], start), rows)) - start;
  return {start, first || last ? 0 : slots, slots};
}

DEVICE Span paged_span(const SequenceLayout& layout, const Sequence& sequence) {
  if (sequence.queries.count == 0) return {};
  const int start =
      layout.key_starts ? min(max(layout.key_starts[sequence.index], 0), layout.keys) : 0;
  return {start, layout.keys - start, layout.keys - start};
}

DEVICE Sequence sequence_at(const SequenceLayout& layout, int segment) {
  Sequence sequence = whole_entry(layout, segment);
  if (layout.query_starts) {
    sequence = {max(min(segment - 1, layout.segments - 3), 0), 0,
                packed_span(layout.query_starts, segment, layout.segments, layout.queries),
                layout.is_paged
                    ? Span{}
                    : packed_span(layout.key_starts, segment, layout.segments, layout.keys)};
  }
  if (layout.is_paged) sequence.keys = paged_span(layout, sequence);
  if (layout.key_lengths && sequence.keys.count > 0) {
    sequence.keys.count = min(max(layout.key_lengths[sequence.index], 0), sequence.keys.count);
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

  DEVICE Place for_warp(int warp) const { return {sequence, head, row + warp * kWarpRows, column}; }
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

// The keys or the queries of a place.
DEVICE Source source_of(const Call& call, const Place& place, bool keys, int row) {
  const int head = keys ? divide(place.head, call.heads.per_key_head) : place.head;
  const Sequence& own = place.sequence;
  return {keys ? own.keys : own.queries, row, head, own.batch, own.index,
          keys ? &call.pages : nullptr};
}

}  // namespace attnjit::kernel
