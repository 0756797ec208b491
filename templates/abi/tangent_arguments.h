// The arguments of the JVP and the double backward, and how both families lay out their operands.
#pragma once

#include "abi/helper_arguments.h"
#include "abi/sizes.h"

namespace attnjit::kernel {

// The tangents of what a main loop reads. dO has none.
struct TangentInputs {
  MappedTensor resident_qk;
  MappedTensor streamed_qk;
  MappedTensor values;  // on whichever side the keys are
  MappedTensor streamed_terms;
  RowView terms;  // of RowTerms: `base` is the tangent of the LSE, and `delta` that of delta
  StridedView bias;
  CommonKeys common_keys;  // of the keys' tangents, with the known sums of dS
};

// In the JVP, `side.vo` is the output's tangent.
struct TangentArguments {
  GradientArguments side;
  TangentInputs tangents;
  // The rest is for the JVP alone.
  MatrixView out;
  RowView statistics;
  Sinks sink_tangents;
  RowView lse_tangent;
};

struct TangentBiasArguments {
  BiasGradientArguments bias;
  TangentInputs tangents;
};

struct TangentTermsArguments {
  RowTermsArguments rows;  // its `out` is the output's tangent
  RowView lse_tangent;
  Sinks sink_tangents;
  RowView term_tangents;
};

// Offsets of some rows of one side in shared memory, with their tangents. Q or K comes first.
struct SideLayout {
  int qk_tangent;
  int vo;
  int vo_tangent;
  int terms;  // of queries that stream past
  int term_tangents;
  int bytes;
};

constexpr SideLayout side_layout(int qk_bytes, int vo_bytes, bool are_keys, int rows_with_terms) {
  const int terms_bytes = rows_with_terms * int{sizeof(RowTerms)};
  Packer memory{qk_bytes};
  SideLayout at{};
  at.qk_tangent = memory.place(qk_bytes);
  at.vo = memory.place(vo_bytes);
  at.vo_tangent = memory.place(are_keys ? vo_bytes : 0);
  at.terms = memory.place(terms_bytes);
  at.term_tangents = memory.place(terms_bytes);
  at.bytes = memory.bytes;
  return at;
}

struct TangentSizes {
  int element_bytes;
  int head_size;
  int value_size;
  int block_m;
  int block_n;
  int stages;
  int tile_stages;
  bool key_rows;
  bool score_gradient;  // if so, dO or V is resident too
  bool epilogue_buffers;
};

}  // namespace attnjit::kernel
