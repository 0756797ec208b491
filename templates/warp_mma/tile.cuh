// A matrix in shared memory, as cp.async writes it and ldmatrix reads it. layout.h describes its
// rows.
#pragma once

#include "indexing/pages.cuh"
#include "ptx/copy.cuh"
#include "warp_mma/layout.h"

namespace attnjit::kernel::warp_mma {

template <class Config, int kRows, int kColumns>
struct SharedTile {
  static constexpr int kElementBytes = bytes_of(Config::kType);
  static constexpr RowLayout kRow = row_layout(kElementBytes, kColumns);
  static constexpr int kSteps = kRow.steps;
  static constexpr int kChunks = kSteps * kStepBytes / kChunkBytes;
  static constexpr bool kIsSwizzled = kRow.is_swizzled;
  static constexpr int kRowBytes = kRow.bytes;
  static constexpr int kAcross = kChunks == 2 || kChunks == 4 ? kChunks : 8;  // lanes copy a row

  u32 address;

  // For a multiple of eight.
  DEVICE SharedTile from_row(int row) const { return {address + row * kRowBytes}; }

  DEVICE u32 chunk(u32 row, u32 index) const {
    return address + row * kRowBytes + (kIsSwizzled ? index ^ row % 8 : index) * kChunkBytes;
  }

  // All threads start to copy the columns from `column` on, of the `size` that a row has. Rows that
  // the sequence does not use arrive as zeros.
  DEVICE void load(const MatrixView& view, const Source& from, int column = 0,
                   int size = kColumns) const {
    if constexpr (kColumns == 0) return;
    if constexpr (Config::kAligned) {
      load_chunks<true>(view, from, column, size);
    } else {
      load_words(view, from, column, size);
    }
  }

  // For rows that start aligned. `kWhole` says that they end so too.
  template <bool kWhole>
  DEVICE void load_chunks(const MatrixView& view, const Source& from, int column, int size) const {
    constexpr int kDown = Config::kThreads / kAcross;
    const int own_row = threadIdx.x / kAcross;
    const int own_chunk = threadIdx.x % kAcross;
    const int rows_left = from.span.count - from.row - own_row;
    const int bytes_left = (size - column) * kElementBytes - own_chunk * kChunkBytes;
    const int own_byte = column * kElementBytes + own_chunk * kChunkBytes;
    const char* first = row_address<Config::kEvenHeads>(view, from.batch, from.head,
                                                        from.span.start + from.row + own_row) +
                        own_byte;
    UNROLL for (int row = 0; row < kRows; row += kDown, first += kDown * view.row_stride) {
      if (row + kDown > kRows && row + own_row >= kRows) break;
      if (Config::kPaged && from.pages)
        first = paged_row<Config::kEvenHeads>(view, from, row + own_row) + own_byte;
      UNROLL for (int index = 0; index < kChunks; index += kAcross) {
        if (index + kAcross > kChunks && index + own_chunk >= kChunks) break;
        const int left = bytes_left - index * kChunkBytes;
        const int bytes = kWhole ? kChunkBytes : min(left, kChunkBytes);
        // Where rows are eight apart, all addresses are constants away from the first.
        const u32 to =
            chunk(row % 8 + own_row, own_chunk) + row / 8 * 8 * kRowBytes + index * kChunkBytes;
        ptx::copy_chunk(to, first + index * kChunkBytes, row < rows_left && left > 0 ? bytes : 0);
      }
    }
  }

  // One warp starts to copy so many aligned rows to those from `first_row` on. Lane `first_lane` +
  // r has the address of the r-th, which arrives as zeros unless `present` has bit r.
  template <int kCount>
  DEVICE void gather(int first_row, const char* lanes_row, int first_lane, u32 present) const {
    constexpr int kLanes = kAcross * kCount < kWarpSize ? kWarpSize / kCount : kAcross;
    const int own_chunk = lane() % kLanes;
    const int own_row = lane() / kLanes;
    UNROLL for (int first = 0; first < kCount; first += kWarpSize / kLanes) {
      const auto* const from = reinterpret_cast<const char*>(
          __shfl_sync(kAllLanes, reinterpret_cast<u64>(lanes_row), first_lane + own_row + first));
      const bool is_present = (present >> own_row & 1u << first) != 0;
      UNROLL for (int index = own_chunk, i = 0; i < kChunks; i += kLanes, index += kLanes) {
        if (i + kLanes > kChunks && index >= kChunks) break;
        const bool exists = is_present && index * kChunkBytes < kColumns * kElementBytes;
        ptx::copy_chunk(chunk(first_row + own_row + first, own_chunk) + i * kChunkBytes,
                        from + index * kChunkBytes, exists ? kChunkBytes : 0);
      }
    }
  }

  // A warp reads one step of 16 rows. The order of the four 8 x 8 matrices makes them one left
  // factor, or two right ones; transposing swaps which.
  DEVICE void read_left(u32 (&words)[4], int row, int step) const {
    ptx::load_matrices(words, down_first(row, step));
  }
  DEVICE void read_right(u32 (&words)[4], int row, int step) const {
    ptx::load_matrices(words, across_first(row, step));
  }
  DEVICE void read_left_transposed(u32 (&words)[4], int row, int step) const {
    ptx::load_transposed_matrices(words, across_first(row, step));
  }
  DEVICE void read_right_transposed(u32 (&words)[4], int row, int step) const {
    ptx::load_transposed_matrices(words, down_first(row, step));
  }

 private:
  // Written so that the compiler keeps four addresses at most, and adds constants to them.
  DEVICE u32 step_chunk(int row, u32 step, int own_row, int own_half) const {
    return chunk(own_row, step % 4 * 2 + own_half) + row * kRowBytes + step / 4 * 4 * kStepBytes;
  }

  DEVICE u32 down_first(int row, int step) const {
    return step_chunk(row, step, lane() % 16, lane() / 16);
  }

  DEVICE u32 across_first(int row, int step) const {
    return step_chunk(row, step, lane() / 16 * 8 + lane() % 8, lane() / 8 % 2);
  }

  DEVICE void load_words(const MatrixView& view, const Source& from, int column, int size) const {
    constexpr u32 kWords = kChunks > 0 ? 4 * kChunks : 1;
    const char* const first = first_row_of<false>(view, from);
    // Calls action(address, element, how many elements the row has from there on).
    const auto for_own_words = [&](auto action) {
      _Pragma("unroll 4") for (u32 i = threadIdx.x; i < kRows * kWords; i += Config::kThreads) {
        const int row = i / kWords;
        const int at = column + i % kWords * (4 / kElementBytes);
        const char* const own_row = Config::kPaged && from.pages ? paged_row<false>(view, from, row)
                                                                 : first + row * view.row_stride;
        action(chunk(row, i % kWords / 4) + i % 4 * 4, own_row + at * view.column_stride,
               from.row + row < from.span.count ? size - at : 0);
      }
    };
    if (kElementBytes == 4 || view.has_word_pairs) {
      for_own_words([](u32 to, const char* element, int left) {
        ptx::copy_word(to, element, left > 0 ? 4 : 0);
      });
    } else {
      for_own_words([&](u32 to, const char* element, int left) {
        const auto half = [&](int i) -> u32 {
          return i < left
                     ? *reinterpret_cast<const unsigned short*>(element + i * view.column_stride)
                     : 0;
        };
        ptx::store_shared(to, half(0) | half(1) << 16);
      });
    }
  }
};

// The terms of a block of queries, if queries are columns.
template <class Config>
struct TermsTile {
  u32 address;

  DEVICE void load(const RowView& terms, const Place& place) const {
    if constexpr (!Config::kKeyRows) return;
    const Span& queries = place.sequence.queries;
    UNROLL for (int first = 0; first < Config::kBlockN; first += Config::kThreads) {
      const int own = first + threadIdx.x;
      if (own >= Config::kBlockN) break;
      const int query = place.column + own;
      ptx::copy_chunk(
          address + own * sizeof(RowTerms),
          kernel::address(terms, place.sequence.batch, place.head, queries.start + query),
          uses(queries, query) ? sizeof(RowTerms) : 0);
    }
  }
};

}  // namespace attnjit::kernel::warp_mma
