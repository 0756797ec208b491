// Writes a warp's 16 rows of a result.
#pragma once

#include "core/fragment.cuh"
#include "core/swizzle.cuh"
#include "core/view.cuh"
#include "indexing/sequence.cuh"
#include "ptx/memory.cuh"

namespace attnjit::kernel {

// Where a warp's rows go. It writes those that the span owns, from a column up to the row's size.
template <class Config>
struct Destination {
  char* first;
  long long row_stride;
  long long column_stride;
  Span span;
  int row;
  int columns;

  DEVICE Destination(const MatrixView& view, int batch, int head, const Span& rows, int warp_row,
                     int column, int size)
      : first(row_address<Config::kEvenHeads>(view, batch, head, rows.start + warp_row) +
              column * kernel::column_stride<Config>(view)),
        row_stride(view.row_stride),
        column_stride(kernel::column_stride<Config>(view)),
        span(rows),
        row(warp_row),
        columns(size - column) {}
};

// A warp writes 16 x 16 elements to shared memory. `chunk(row, half)` is the address of 8 of them.
template <class Address>
DEVICE void write_step(const u32 (&pairs)[4], u32 own_lane, Address chunk) {
  if constexpr (__CUDA_ARCH__ >= 900) {
    ptx::store_matrices(chunk(own_lane % 16, own_lane / 16), pairs);
  } else {
    UNROLL for (int i = 0; i < 4; ++i) {
      ptx::store_shared(chunk(own_lane / 4 + i % 2 * 8, i / 2) + own_lane % 4 * 4, pairs[i]);
    }
  }
}

// A warp's own buffer in shared memory, for 16 rows of 64 columns of a 16-bit type. Lanes hold four
// bytes here and there, and passing through it lets them store whole 128-byte lines.
class EpilogueBuffer {
 public:
  static constexpr int kColumns = 64;
  static constexpr int kBytes = kEpilogueBufferBytes;

  DEVICE explicit EpilogueBuffer(u32 address) : address_(address) {}

  // Only the first `steps` of the pairs are in use.
  template <class Config>
  DEVICE void write(const Operand<Config::kType, kColumns>& pairs, int steps,
                    const Destination<Config>& to, int column) const {
    // Worked out ahead of the main loop, these addresses would take registers that it needs.
    const u32 own = ptx::lane_read_afresh();
    __syncwarp();  // every lane has read the columns before these
    UNROLL for (int step = 0; step < pairs.kSteps; ++step) {
      if (step >= steps) break;
      write_step(pairs.steps[step], own,
                 [&](int row, int half) { return address_ + swizzled(row, 2 * step + half); });
    }
    __syncwarp();
    // Fewer columns take fewer lanes to a row, and so fewer rounds.
    const int rounds = steps > 2 ? 4 : steps;
    const int across = 2 * rounds;
    const int down = kStripRows / rounds;
    u32 chunks[4][4];
    UNROLL for (int i = 0; i < 4 && i < rounds; ++i) {
      ptx::load_shared(chunks[i], address_ + swizzled(down * i + own / across, own % across));
    }
    const bool in_row = column + int(own % across * 8) < to.columns;
    char* line =
        to.first + column * to.column_stride + own / across * to.row_stride + own % across * 16;
    UNROLL for (int i = 0; i < 4 && i < rounds; ++i, line += down * to.row_stride) {
      ptx::store_global_if(in_row && owns(to.span, to.row + down * i + own / across), line,
                           chunks[i]);
    }
  }

 private:
  u32 address_;
};

// An empty row becomes zeros, whatever it holds.
struct RowFactors {
  float factor[kThreadRows];
  bool empty[kThreadRows];
};

// The i-th pair of the values, finished.
template <Element kType, int kColumns>
DEVICE Pair<kType> scaled_pair(const Accumulator<kColumns>& values, const RowFactors& rows, int i) {
  const Pair<kType> pair = ptx::pack<kType>(values.values[2 * i] * rows.factor[i % 2],
                                            values.values[2 * i + 1] * rows.factor[i % 2]);
  return rows.empty[i % 2] ? Pair<kType>{} : pair;
}

template <class Config, int kColumns>
DEVICE void store_pairs(const Accumulator<kColumns>& values, const RowFactors& rows,
                        const Destination<Config>& to) {
  constexpr Element kType = kResultType<Config>;
  const int own_columns = own_columns_before(to.columns);
  UNROLL for (int r = 0; r < kThreadRows; ++r) {
    if (!owns(to.span, to.row + row_in_warp(r))) continue;
    char* const row = to.first + row_in_warp(r) * to.row_stride;
    UNROLL for (int j = 0; j < values.kOwnColumns; j += 2) {
      const Pair<kType> pair = scaled_pair<kType>(values, rows, j + r);
      char* const first = row + column_in_warp(j) * to.column_stride;
      const bool is_whole = j / 2 * 8 + 8 <= to.columns;
      if constexpr (Config::kAligned) {
        if (is_whole || j < own_columns) *reinterpret_cast<Pair<kType>*>(first) = pair;
      } else {
        if (is_whole || j < own_columns) store_half<kType>(first, pair, false);
        if (is_whole || j + 1 < own_columns)
          store_half<kType>(first + to.column_stride, pair, true);
      }
    }
  }
}

// A split's part of the rows, from a column on. Those of the parts are padded to the accumulator's
// width.
template <int kColumns>
DEVICE void store_part(const Accumulator<kColumns>& values, const RowFactors& rows,
                       const RowView& parts, int batch, int part, const Span& span, int warp_row,
                       int column = 0) {
  const u32 own = ptx::lane_read_afresh();
  UNROLL for (int r = 0; r < kThreadRows; ++r) {
    const int row = warp_row + own / 4 + 8 * r;
    if (!owns(span, row)) continue;
    auto* const pairs =
        address<Pair<Element::f32>>(parts, batch, part, span.start + row) + column / 2 + own % 4;
    UNROLL for (int j = 0; j < values.kOwnColumns; j += 2) {
      pairs[2 * j] = scaled_pair<Element::f32>(values, rows, j + r);
    }
  }
}

template <class Config, int kColumns>
DEVICE void store_rows(const Accumulator<kColumns>& values, const RowFactors& rows,
                       const Destination<Config>& to, EpilogueBuffer buffer) {
  // In f32, a quad's pairs fill a 32-byte sector without a buffer.
  if constexpr (Config::kEpilogueBuffers && !Config::kF32Out) {
    UNROLL for (int column = 0; column < kColumns; column += buffer.kColumns) {
      Operand<Config::kType, buffer.kColumns> pairs;
      UNROLL for (int i = 0; i < buffer.kColumns / 4; ++i) {
        const int pair = column / 4 + i;
        pairs.steps[i / 4][i % 4] =
            pair < values.kOwnColumns ? scaled_pair<Config::kType>(values, rows, pair) : 0;
      }
      buffer.write(pairs, round_up(kColumns - column, kStepDepth) / kStepDepth, to, column);
    }
  } else {
    store_pairs(values, rows, to);
  }
}

}  // namespace attnjit::kernel
