// Finishes the results of tiles that were split, by adding their parts in order. The forward's
// parts are each normalised, so they are weighted by their statistics first. A thread takes four
// columns of a row.
#pragma once

#include "helpers/rows.cuh"
#include "scores/statistics.cuh"

namespace attnjit::kernel {

struct alignas(16) FourFloats {
  float values[4];
};

// One row's statistics, from those of its parts.
class MergedRow {
 public:
  // Starts from the part with the most weight, so that no difference from it can overflow.
  DEVICE MergedRow(const AddSplitsArguments& args, int batch, int first_part, int row, int splits)
      : scale_(args.scale),
        first_(address(args.part_statistics, batch, first_part, row)),
        stride_(args.part_statistics.head_stride),
        top_(part(0)) {
    _Pragma("unroll 4") for (int split = 1; split < splits; ++split) {
      if (const RowStatistics own = part(split);
          top_.log2_sum == -infinity() || log2_share(own) > 0)
        top_ = own;
    }
  }

  // Against the top part's.
  DEVICE float weight(int split) const {
    const RowStatistics own = part(split);
    return own.log2_sum == -infinity() ? 0 : ptx::exp2(log2_share(own));
  }

  DEVICE RowStatistics statistics(float total_weight) const {
    return {top_.row_max, top_.log2_sum + ptx::log2(total_weight)};
  }

 private:
  DEVICE RowStatistics part(int split) const {
    return *reinterpret_cast<const RowStatistics*>(first_ + split * stride_);
  }

  DEVICE float log2_share(const RowStatistics& own) const {
    return fmaf(own.row_max - top_.row_max, scale_.to_log2, own.log2_sum - top_.log2_sum);
  }

  const ScoreScale& scale_;
  const char* first_;
  long long stride_;
  RowStatistics top_;
};

struct RowIndex {
  int batch;
  int head;
  int row;
  int column;
};

// The loads of several parts are under way at once. Those past the last repeat it.
template <class Weight>
DEVICE FourFloats weighted_sum(const SplitResult& result, const RowIndex& at, Weight weight) {
  constexpr int kInFlight = 4;
  const char* const first =
      address(result.parts, at.batch, at.head * result.splits, at.row) + at.column * sizeof(float);
  FourFloats sum{};
  NO_UNROLL for (int split = 0; split < result.splits; split += kInFlight) {
    FourFloats parts[kInFlight];
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      const long long offset = min(split + i, result.splits - 1) * result.parts.head_stride;
      parts[i] = *reinterpret_cast<const FourFloats*>(first + offset);
    }
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      if (split + i >= result.splits) break;
      const float own = weight(split + i);
      UNROLL for (int j = 0; j < 4; ++j) sum.values[j] =
          fmaf(own, parts[i].values[j], sum.values[j]);
    }
  }
  return sum;
}

// Also writes the row's LSE and statistics.
DEVICE FourFloats merged_output(const AddSplitsArguments& args, const SplitResult& result,
                                const RowIndex& at) {
  constexpr float kShrink = 1.f / kMostTileSplits;  // so that the largest values cannot overflow
  const MergedRow row(args, at.batch, at.head * result.splits, at.row, result.splits);
  float total = 0;
  FourFloats sum = weighted_sum(result, at, [&](int split) {
    const float own = row.weight(split) * kShrink;
    total += own;
    return own;
  });
  RowStatistics statistics = row.statistics(total / kShrink);
  float lse = log_sum_exp(statistics, args.scale);
  float factor = total == 0 ? 0 : ptx::reciprocal(total);
  if (args.sinks.data)
    factor *= add_sink(statistics, lse, args.scale, sink_of(args.sinks, args.heads, at.head));
  if (args.lse.data && at.column == 0) *address<float>(args.lse, at.batch, at.head, at.row) = lse;
  if (args.statistics.data && at.column == 0)
    *address<RowStatistics>(args.statistics, at.batch, at.head, at.row) = statistics;
  UNROLL for (float& value : sum.values) value *= factor;
  return sum;
}

DEVICE void store_four(const SplitResult& result, const RowIndex& at, const FourFloats& four) {
  const MatrixView& view = result.whole;
  const Element type = result.type;
  char* const first =
      row_address<false>(view, at.batch, at.head, at.row) + at.column * view.column_stride;
  if (type != Element::f32 && view.has_word_pairs && at.column + 4 <= result.columns) {
    UNROLL for (int i = 0; i < 4; i += 2) {
      reinterpret_cast<u32*>(first)[i / 2] =
          type == Element::f16 ? ptx::pack<Element::f16>(four.values[i], four.values[i + 1])
                               : ptx::pack<Element::bf16>(four.values[i], four.values[i + 1]);
    }
    return;
  }
  UNROLL for (int i = 0; i < 4; ++i) {
    if (at.column + i < result.columns)
      store_element(type, first + i * view.column_stride, four.values[i]);
  }
}

template <class Config>
DEVICE void add_splits(const AddSplitsArguments& args) {
  u32 index = blockIdx.x * kHelperThreads + threadIdx.x;
  NO_UNROLL for (const SplitResult& result : args.results) {
    if (index >= result.threads) {
      index -= result.threads;
      continue;
    }
    const u32 flat_row = divide(index, result.row_threads);
    const u32 plane = divide(flat_row, result.rows);
    const u32 batch = divide(plane, result.heads);
    const RowIndex at{int(batch), int(plane - batch * result.heads.value),
                      int(flat_row - plane * result.rows.value),
                      int(4 * (index - flat_row * result.row_threads.value))};
    return store_four(result, at,
                      args.part_statistics.data
                          ? merged_output(args, result, at)
                          : weighted_sum(result, at, [](int) { return 1.f; }));
  }
}

}  // namespace attnjit::kernel
