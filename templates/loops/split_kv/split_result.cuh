// A row's result over one split of its keys: its row_max and sum, and its normalised output. That
// is kept at half its value, so that no rounding can overflow. Results merge in a fixed order:
// first those of a block's warps, and then those of blocks.
#pragma once

#include "abi/decode_arguments.h"
#include "scores/statistics.cuh"

namespace attnjit::kernel::split_kv {

struct alignas(16) HalfOutput {
  float values[kMergeColumns] = {};

  DEVICE void add(float weight, const HalfOutput& partial) {
    UNROLL for (int c = 0; c < kMergeColumns; ++c) {
      values[c] = fmaf(weight, partial.values[c], values[c]);
    }
  }
};

struct alignas(8) SplitTotals {
  float row_max = -infinity();
  float sum = 0;

  DEVICE float sum_against(float highest, const ScoreScale& scale) const {
    return sum * ptx::exp2((row_max - (highest == -infinity() ? 0 : highest)) * scale.to_log2);
  }

  DEVICE float weight_of(float partial) const {
    return sum == 0 ? 0 : partial * ptx::reciprocal(sum);
  }
};

// Also gives the weight that each part's output has in the whole.
template <int kParts>
DEVICE SplitTotals merge_totals(const SplitTotals (&parts)[kParts], const ScoreScale& scale,
                                float (&weights)[kParts]) {
  SplitTotals whole;
  UNROLL for (const SplitTotals& part : parts) whole.row_max = fmaxf(whole.row_max, part.row_max);
  UNROLL for (int i = 0; i < kParts; ++i) {
    weights[i] = parts[i].sum_against(whole.row_max, scale);
    whole.sum += weights[i];
  }
  UNROLL for (float& weight : weights) weight = whole.weight_of(weight);
  return whole;
}

DEVICE HalfOutput* half_output_in(const DecodeArguments& args, u32 slot, int column) {
  return reinterpret_cast<HalfOutput*>(args.split_kv.slots + slot * slot_floats(args.value_size) +
                                       column);
}

DEVICE SplitTotals* totals_in(const DecodeArguments& args, u32 slot) {
  return reinterpret_cast<SplitTotals*>(half_output_in(args, slot, args.value_size));
}

struct OutputRow {
  int batch;
  int head;
  int row;
  bool is_in_sequence;
  float value_scale;
};

// Returns what the row's half output is to be multiplied by.
DEVICE float finish_totals(const DecodeArguments& args, const OutputRow& to,
                           const SplitTotals& whole, bool writes) {
  const Call& call = args.call;
  RowStatistics statistics{whole.sum == 0 ? 0 : whole.row_max, ptx::log2(whole.sum)};
  float lse = log_sum_exp(statistics, call.scale);
  float factor = 2 * to.value_scale;
  if (call.sinks.data && to.is_in_sequence)
    factor *= add_sink(statistics, lse, call.scale, sink_of(call.sinks, call.heads, to.head));
  if (args.lse.data && writes) *address<float>(args.lse, to.batch, to.head, to.row) = lse;
  if (args.statistics.data && writes)
    *address<RowStatistics>(args.statistics, to.batch, to.head, to.row) = statistics;
  return factor;
}

struct alignas(8) TwoPairs {
  u32 first;
  u32 second;
};

DEVICE void finish_columns(Element type, char* row, int column, float factor, HalfOutput whole) {
  // Rounded weights can lift a mean of the type's largest values a little above them.
  const float most = largest_of(type) / 2;
  UNROLL for (float& half : whole.values) {
    half = factor * (fabsf(half) < infinity() ? ptx::clamp(half, -most, most) : half);
  }
  const auto pair = [&](int c) {
    return type == Element::f16 ? ptx::pack<Element::f16>(whole.values[c], whole.values[c + 1])
                                : ptx::pack<Element::bf16>(whole.values[c], whole.values[c + 1]);
  };
  if (type == Element::f32) {
    *reinterpret_cast<HalfOutput*>(row + column * 4) = whole;
  } else {
    *reinterpret_cast<TwoPairs*>(row + column * 2) = {pair(0), pair(2)};
  }
}

}  // namespace attnjit::kernel::split_kv
