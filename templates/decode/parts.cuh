// A row's result over some of its keys. Parts merge in a fixed order: first those of a block's
// warps, and then those of blocks.
#pragma once

#include "decode_arguments.h"
#include "statistics.cuh"

namespace attnjit::kernel::decode {

constexpr int kPartColumns = 4;  // that one thread merges

struct RowPart {
  float reference = -infinity();
  float sum = 0;
  float halves[kPartColumns] = {};  // of the weighted means, so that no rounding can overflow
};

// `load(i)` gives a part. So many are loaded at once, to wait for memory only once.
template <int kAtOnce, class Load>
DEVICE RowPart merge_parts(int count, const ScoreScale& scale, Load load) {
  RowPart parts[kAtOnce + 1];
  RowPart& whole = parts[kAtOnce];
  NO_UNROLL for (int first = 0; first < count; first += kAtOnce) {
    UNROLL for (int i = 0; i < kAtOnce; ++i) parts[i] = first + i < count ? load(first + i) : RowPart();
    RowPart next;
    UNROLL for (const RowPart& part : parts) next.reference = fmaxf(next.reference, part.reference);
    const float reference = next.reference == -infinity() ? 0 : next.reference;
    UNROLL for (RowPart& part : parts) {
      part.sum *= ptx::exp2((part.reference - reference) * scale.to_log2);
      next.sum += part.sum;
    }
    const float inverse = next.sum == 0 ? 0 : ptx::reciprocal(next.sum);
    UNROLL for (const RowPart& part : parts) {
      UNROLL for (int c = 0; c < kPartColumns; ++c)
          next.halves[c] = fmaf(part.sum * inverse, part.halves[c], next.halves[c]);
    }
    whole = next;
  }
  return whole;
}

DEVICE float* slot_at(const DecodeArguments& args, u32 slot) {
  return args.split.slots + slot * slot_floats(args.value_size);
}

struct alignas(16) FourFloats {
  float values[kPartColumns];
};

DEVICE void save_part(const DecodeArguments& args, u32 slot, int column, const RowPart& part) {
  const auto& [a, b, c, d] = part.halves;
  *reinterpret_cast<FourFloats*>(slot_at(args, slot) + column) = {a, b, c, d};
  if (column == 0) {
    *reinterpret_cast<Pair<Element::f32>*>(slot_at(args, slot) + args.value_size) = {part.reference,
                                                                                     part.sum};
  }
}

DEVICE RowPart load_part(const DecodeArguments& args, u32 slot, int column) {
  const auto [a, b, c, d] = reinterpret_cast<const FourFloats*>(slot_at(args, slot) + column)->values;
  const auto [reference, sum] =
      *reinterpret_cast<const Pair<Element::f32>*>(slot_at(args, slot) + args.value_size);
  return {reference, sum, {a, b, c, d}};
}

struct OutputRow {
  int batch;
  int head;
  int row;
  bool is_in_sequence;
  float value_scale;
};

DEVICE void finish_row(const DecodeArguments& args, Element type, const OutputRow& to, int column,
                       const RowPart& whole) {
  const Call& call = args.call;
  RowStatistics statistics{whole.sum == 0 ? 0 : whole.reference, ptx::log2(whole.sum)};
  float lse = log_sum_exp(statistics, call.scale);
  float factor = 2 * to.value_scale;
  if (call.sinks.data && to.is_in_sequence)
    factor *= add_sink(statistics, lse, call.scale, *address<float>(call.sinks, call.heads, 0, to.head));
  if (args.lse.data && column == 0) *address<float>(args.lse, to.batch, to.head, to.row) = lse;
  if (args.statistics.data && column == 0)
    *address<RowStatistics>(args.statistics, to.batch, to.head, to.row) = statistics;

  char* const first = row_address<false>(args.out, to.batch, to.head, to.row);
  // Rounded weights can lift a mean of the type's largest values a little above them.
  const float most = largest_of(type) / 2;
  UNROLL for (int c = 0; c < kPartColumns; ++c) {
    const float half = whole.halves[c];
    store_element(type, first + (column + c) * bytes_of(type),
                  factor * (fabsf(half) < infinity() ? ptx::clamp(half, -most, most) : half));
  }
}

}  // namespace attnjit::kernel::decode
