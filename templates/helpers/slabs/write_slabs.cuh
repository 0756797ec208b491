// Writes the operands of 8-bit products, as abi/slabs.h lays them out. It alone knows the inputs'
// types, scales and pages. 16-bit queries and keys become int8. Keys in e4m3 are copied, and such
// queries are read where they are.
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
  const Call& call = args.call;
  const float sign = shares_keys(call.sequences, rows.sequence) ? not_a_number() : call.scale.sign;
  const auto row_in = [&](const RowView& view, int row) {
    return address(view, rows.sequence.batch, rows.head, rows.span().start + rows.first + row);
  };
  const auto write_terms = [&](int row, const QueryTerms& terms) {
    *reinterpret_cast<QueryTerms*>(row_in(args.query_terms, row)) = terms;
  };
  if constexpr (Config::kInt8Scores) {
    for_each_int8_row<Config, false>(args, rows, [&](int row, const Int8Row& own) {
      if (!rows.has(row)) return;
      RowShare<Config>::store(row_in(args.query_bytes, row), own.bytes);
      if (RowShare<Config>::column() == 0) {
        write_terms(row,
                    {sign * own.scale / kRotationGain, sign * own.product_with_common_part, 1, 0});
      }
    });
  } else if (const int row = threadIdx.x; row < kSlabKeys && rows.has(row)) {
    const auto of_head = [&](const Scales& scales) {
      return Config::kKeyScales
                 ? 1
                 : rows.head_scale(scales, args.key_heads, divide(rows.head, call.heads.gqa_ratio));
    };
    write_terms(row, {sign * rows.scale(args.q_scales, call.heads, row) * of_head(args.k_scales), 0,
                      of_head(args.v_scales), 0});
  }
}

template <class Config>
DEVICE void write_key_slab(const WriteSlabsArguments& args, const SlabRows& rows) {
  using Share = RowShare<Config>;
  char* const slab = rows.slab(args.key_slabs, kSlabKeys);
  if constexpr (Config::kInt8Scores) {
    for_each_int8_row<Config, true>(args, rows, [&](int key, const Int8Row& own) {
      Share::store(slab + key * Share::kColumns, own.bytes);
      if (Share::column() == 0)
        rows.write_scale<Config>(args.value_slabs, slot_of_key(key), own.scale);
    });
  } else {
    Chunk given[Share::kRounds];
    UNROLL for (int round = 0; round < Share::kRounds; ++round) {
      const char* const row = rows.at(args.k, Share::row(round));
      given[round] = row && Share::column() < Config::kHeadSize
                         ? *reinterpret_cast<const Chunk*>(row + Share::column())
                         : Chunk{};
    }
    UNROLL for (int round = 0; round < Share::kRounds; ++round) {
      Share::store(slab + Share::row(round) * Share::kColumns, given[round]);
    }
    if (const int key = threadIdx.x; Config::kKeyScales && key < kSlabKeys) {
      rows.write_scale<Config>(args.value_slabs, slot_of_key(key),
                               rows.has(key) ? rows.scale(args.k_scales, args.key_heads, key) : 0);
    }
  }
}

template <class Config>
DEVICE void write_slabs(const WriteSlabsArguments& args) {
  clear_in_passing(args.tickets);
  const u32 of_keys = args.key_grid.blocks;
  const bool has_values = blockIdx.x < of_keys;
  const bool has_queries = blockIdx.x >= 2 * of_keys;
  const SlabRows rows(args.call, has_queries ? args.query_grid : args.key_grid,
                      blockIdx.x - (has_queries  ? 2
                                    : has_values ? 0
                                                 : 1) *
                                       of_keys,
                      !has_queries);
  if (!rows.exist()) return;
  if (has_queries) return write_queries<Config>(args, rows);
  has_values ? write_value_slab<Config>(args, rows) : write_key_slab<Config>(args, rows);
}

}  // namespace attnjit::kernel
