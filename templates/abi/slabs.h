// The operands of 8-bit products, which helpers/slabs/write_slabs.cuh leaves in the workspace.
//
// Keys and values lie in slabs of 128 keys, counted from the start of each sequence, with zeros in
// place of unused keys. A slab of keys has a row for each key. A slab of values has a row for each
// column, since the tensor cores transpose no bytes. Where keys are in int8, eight more rows
// follow, which start with four SlabScales. Queries keep their rows.
#pragma once

#include "abi/arguments.h"
#include "abi/sizes.h"

namespace attnjit::kernel {

constexpr int kSlabKeys = 128;
constexpr int kByteStepDepth = 32;  // the columns of A that one step of an 8-bit product consumes

constexpr int byte_columns(int head_size) { return round_up(head_size, kByteStepDepth); }

constexpr int value_slab_rows(int value_size, bool has_int8_keys) {
  return value_size + (has_int8_keys ? 8 : 0);
}

// For one lane of each quad.
struct SlabScales {
  float of_keys;  // those whose scores it holds
  float of_values;
};

// ScoreScale::sign * q . k = factor * (the product of their bytes * the key's scale) + offset. The
// factor is not negative.
struct alignas(16) QueryTerms {
  float factor;
  float offset;       // from the part that the keys have in common
  float value_scale;  // unless slabs have their own
  float spare;
};

// Of a tensor that is in e4m3 already.
struct Scales {
  StridedView view;
  int row_shift;  // a scale covers 2^row_shift stored rows, or if this is negative a sequence
};

// The helper has a block for each head and 128 rows of q, and likewise of k and of v.
struct SlabGrid {
  Divisor heads;
  Divisor slabs;  // of a batch entry; with pages, of a sequence's keys
  unsigned blocks;
};

struct WriteSlabsArguments {
  Call call;
  MatrixView q;
  MatrixView k;
  MatrixView v;
  Scales q_scales;
  Scales k_scales;
  Scales v_scales;
  Heads key_heads;
  CommonKeys common_keys;
  SlabGrid query_grid;
  SlabGrid key_grid;
  RowView query_bytes;
  RowView query_terms;
  RowView key_slabs;
  RowView value_slabs;
  unsigned* tickets;
};

}  // namespace attnjit::kernel
