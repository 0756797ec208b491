// Writes the operands of 8-bit products, as abi/slabs.h lays them out. It alone knows the inputs'
// types, scales and pages. With a scale for each head, keys in e4m3 are copied, and queries are
// read where they are. All others become int8.
#pragma once

#include "helpers/slabs/int8_rows.cuh"
#include "helpers/slabs/value_slab.cuh"
#include "helpers/tickets.cuh"

namespace attnjit::kernel {

// Where bad offsets make sequences share keys, their slabs may overlap. For all threads.
DEVICE bool shares_keys(const SequenceLayout& layout, const Sequence& sequence) {
  if (!layout.query_starts || layout.is_paged) return false;
  const Offsets offsets = offsets_of(layout, true);
  return __syncthreads_or(!offsets.shared_rows(threadIdx.x, kHelperThreads).is_empty()) &&
         offsets.shared_rows(0, 1).meets(sequence.keys);
}

template <class Config>
DEVICE void write_queries(const WriteSlabsArguments& args, const SlabRows& rows) {
  using Share = RowShare<Config>;
  const Call& call = args.call;
  const float sign = call.scale.sign;
  const float of_call = shares_keys(call.sequences, rows.sequence) ? not_a_number() : fabsf(sign);
  const auto row_in = [&](const RowView& view, int row) {
    return address(view, rows.sequence.batch, rows.head, rows.span().start + rows.first + row);
  };
  const auto write_terms = [&](int row, const QueryTerms& terms) {
    *reinterpret_cast<QueryTerms*>(row_in(args.query_terms, row)) = terms;
  };
  if constexpr (Config::kInt8Scores) {
    RotatedRow rotated[Share::kRounds];
    read_rotated<Config, false>(rotated, args, rows);
    UNROLL for (int round = 0; round < Share::kRounds; ++round) {
      const RotatedRow& own = rotated[round];
      const int row = Share::row(round);
      if (!rows.has(row)) break;
      Share::store(row_in(args.query_bytes, row), own.bytes(sign));
      if (Share::column() == 0)
        write_terms(
            row, {of_call * own.unit / kRotationGain, sign * own.product_with_common_part, 1, 0});
    }
  } else if (const int row = threadIdx.x; row < kSlabKeys && rows.has(row)) {
    const auto of_head = [&](const Scales& scales) {
      return rows.head_scale(scales, args.key_heads, divide(rows.head, call.heads.gqa_ratio));
    };
    // The query's bytes cannot take a sign, as the keys' do.
    const float scale = rows.scale(args.q_scales, call.heads, row);
    write_terms(row, {scale < 0 ? not_a_number() : scale * of_call * fabsf(of_head(args.k_scales)),
                      0, of_head(args.v_scales), 0});
  }
}

template <class Config>
DEVICE void copy_keys(const WriteSlabsArguments& args, const SlabRows& rows) {
  using Share = RowShare<Config>;
  Chunk given[Share::kRounds];
  UNROLL for (int round = 0; round < Share::kRounds; ++round) {
    const char* const row = rows.at(args.k, Share::row(round));
    given[round] = row && Share::column() < Config::kHeadSize
                       ? *reinterpret_cast<const Chunk*>(row + Share::column())
                       : Chunk{};
  }
  const bool flips =
      args.call.scale.sign * rows.head_scale(args.k_scales, args.key_heads, rows.head) < 0;
  char* const slab = rows.slab(args.key_slabs, kSlabKeys);
  UNROLL for (int round = 0; round < Share::kRounds; ++round) {
    UNROLL for (u32& word : given[round].words) word ^= flips ? 0x80808080 : 0;
    Share::store(slab + Share::row(round) * Share::kColumns, given[round]);
  }
}

template <class Config>
DEVICE void write_slabs(const WriteSlabsArguments& args) {
  clear_in_passing(args.tickets);
  const u32 of_keys = args.key_grid.blocks;
  const bool has_values = blockIdx.x < of_keys;
  const bool has_queries = blockIdx.x >= 2 * of_keys;
  const SlabRows rows(args,
                      blockIdx.x - (has_queries  ? 2
                                    : has_values ? 0
                                                 : 1) *
                                       of_keys,
                      !has_queries);
  if (!rows.exist()) return;
  if (has_queries) return write_queries<Config>(args, rows);
  if (has_values) return write_value_slab<Config>(args, rows);
  if constexpr (Config::kInt8Scores)
    write_int8_keys<Config>(args, rows);
  else
    copy_keys<Config>(args, rows);
}

}  // namespace attnjit::kernel
