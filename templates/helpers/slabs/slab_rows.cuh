// The 128 rows of one head that a block of write_slabs reads.
#pragma once

#include "abi/helper_arguments.h"
#include "indexing/mask.cuh"
#include "indexing/pages.cuh"
#include "indexing/slabs.cuh"
#include "ptx/bytes.cuh"

namespace attnjit::kernel {

// The packed sequence that has this slab, if offsets never decrease. It is still right for
// sequences that lie clear of those that do.
DEVICE int sequence_of_slab(const Offsets& offsets, int slab) {
  int low = 0;
  NO_UNROLL for (int high = offsets.segments - 3; low < high;) {
    const int middle = high - (high - low) / 2;
    int is_broken = 0;
    const int start = offsets.range_of(middle + 1, is_broken).begin;
    first_packed_slab(start, middle) <= slab ? low = middle : high = middle - 1;
  }
  return low;
}

class SlabRows {
 public:
  DEVICE SlabRows(const WriteSlabsArguments& args, u32 block, bool of_keys)
      : call_(args.call), of_keys_(of_keys) {
    const Call& call = args.call;
    const SlabGrid& grid = of_keys ? args.key_grid : args.query_grid;
    const SequenceLayout& layout = call.sequences;
    const u32 rest = divide(block, grid.heads);
    const int entry = divide(rest, grid.slabs);
    int slab = rest - entry * grid.slabs.value;
    head = block - rest * grid.heads.value;
    const bool is_packed = layout.query_starts && !is_paged();
    const int index = is_packed ? sequence_of_slab(offsets_of(layout, of_keys), slab) : entry;
    sequence = sequence_at(layout, index + (layout.query_starts ? 1 : 0));
    if (is_packed) slab -= first_packed_slab(span().start, index);
    first = slab * kSlabKeys;
    used_ = {0, span().count};
    if (of_keys) {
      const BandMask<true, true> band(call.band, sequence, false);
      used_ = {band.begin(0), band.seen_by(0, sequence.queries.count).end};
      if (call.changes.key_mask.data && call.changes.masked_score == -infinity())
        key_mask_ = address(call.changes.key_mask, args.key_heads, sequence.batch, head);
    }
  }

  DEVICE Span span() const { return rows_of(sequence, of_keys_); }
  DEVICE bool exist() const { return uses(span(), first); }

  // Keys that the band or the key mask hides from every query count as unused, since they may hold
  // anything.
  DEVICE bool has(int row) const {
    const int key = first + row;
    return used_.begin <= key && key < used_.end &&
           (!key_mask_ || key_mask_[(span().start + key) * call_.changes.key_mask.column_stride]);
  }

  // Null for an unused row.
  DEVICE const char* at(const MatrixView& view, int row) const {
    return has(row) ? first_row_of<true>(view, stored(row)) : nullptr;
  }

  // Of a row that is in use.
  DEVICE float scale(const Scales& scales, const Heads& heads, int row) const {
    if (scales.row_shift < 0) return head_scale(scales, heads, head);
    const Source from = stored(row);
    return *address<float>(scales.view, heads, from.batch, head,
                           (from.span.start + from.row) >> scales.row_shift);
  }

  DEVICE float head_scale(const Scales& scales, const Heads& heads, int of_head) const {
    return scales.view.data ? *address<float>(scales.view, heads, sequence.index, of_head) : 1;
  }

  // Where these keys go, among slabs that have so many rows each.
  DEVICE char* slab(const RowView& slabs, int rows) const {
    const Source to = slab_of(call_, sequence, head, first, rows);
    return address(slabs, to.batch, to.head, to.row);
  }

  // The swizzle leaves their row as it is.
  template <class Config>
  DEVICE SlabScales* scales(const RowView& value_slabs) const {
    return reinterpret_cast<SlabScales*>(slab(value_slabs, kValueSlabRows<Config>) +
                                         Config::kValueSize * kSlabKeys);
  }

  Sequence sequence;
  int head;
  int first;

 private:
  DEVICE bool is_paged() const { return of_keys_ && call_.sequences.is_paged; }

  DEVICE Source stored(int row) const {
    const Source from{span(), first + row, head, sequence.batch, sequence.index, &call_.pages};
    return is_paged() ? in_page(from, look_up_page(from)) : from;
  }

  const Call& call_;
  bool of_keys_;
  Columns used_;
  const char* key_mask_ = nullptr;
};

// Eight neighbours in a row of q, k or v. Those of a null row, or past a row's end, are zeros.
template <class Config>
class EightElements {
  static constexpr int kBytes = Config::kE4m3Inputs ? 1 : 2;

 public:
  DEVICE void load(const char* row, int column, int size) {
    own_ = row && column < size ? *reinterpret_cast<const Words*>(row + column * kBytes) : Words{};
  }

  // For bytes: whether any is not zero.
  DEVICE bool has_any() const { return ((own_.words[0] | own_.words[1]) & 0x7f7f7f7f) != 0; }

  DEVICE float operator[](int i) const {
    if constexpr (!Config::kE4m3Inputs) {
      return ptx::element_of<Config::kType>(own_.words, i);
    } else {
      const u32 word = own_.words[i / 4];
      return ptx::unpack<Element::f16>(
          i / 2 % 2 ? ptx::e4m3_to_f16<1>(word) : ptx::e4m3_to_f16<0>(word), i % 2);
    }
  }

 private:
  struct alignas(8 * kBytes) Words {
    u32 words[2 * kBytes];
  };

  Words own_;
};

// Neighbouring lanes share a row of q or k, 16 columns each, and a block takes its rows in rounds.
template <class Config>
struct RowShare {
  static constexpr int kColumns = byte_columns(Config::kHeadSize);
  static constexpr int kLanes = kColumns <= 64 ? 4 : kColumns <= 128 ? 8 : 16;
  static constexpr int kRounds = kSlabKeys * kLanes / kHelperThreads;

  DEVICE static int column() { return threadIdx.x % kLanes * kChunkBytes; }
  DEVICE static int row(int round) { return (round * kHelperThreads + threadIdx.x) / kLanes; }

  template <class Operation>
  DEVICE static float reduce(float x, Operation operation) {
    UNROLL for (int distance = 1; distance < kLanes; distance *= 2) {
      x = operation(x, __shfl_xor_sync(kAllLanes, x, distance));
    }
    return x;
  }

  DEVICE static void store(char* row, const Chunk& bytes) {
    if (column() < kColumns) *reinterpret_cast<Chunk*>(row + column()) = bytes;
  }
};

}  // namespace attnjit::kernel
