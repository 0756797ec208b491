// What a launch passes to a kernel. The host compiler and NVRTC both read this file, so it uses
// built-in types only.
#pragma once

namespace attnjit::kernel {

// The driver's CUtensorMap.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];  // NOLINT(modernize-avoid-c-arrays): NVRTC has no <array>
};

// For n < 2^31, n / value == (high word of n * multiplier, plus n) >> shift.
struct Divisor {
  unsigned value;
  unsigned multiplier;
  unsigned shift;
};

// A tensor that threads write themselves. Strides count bytes.
struct OutputView {
  char* data;
  long long batch_stride;
  long long head_stride;
  long long row_stride;
};

struct SequenceLayout {
  int queries;
  int keys;
};

// Query i sees keys up to i + right, counted from the diagonal that `bottom_right` selects.
struct Band {
  int right;
  int bottom_right;
};

// The query tiles of a call, and how they are dealt to the blocks of a persistent grid.
struct TileGrid {
  Divisor tiles_per_head;
  Divisor heads;
  Divisor heads_per_key_head;
  unsigned tiles;
  unsigned paired_tiles;  // this many are dealt two at a time, the rest singly
  int first_row;          // of each head's first tile; zero or negative
};

// The softmax needs a positive scale, so the sign is applied to Q instead.
struct ScoreScale {
  float sign;       // -1, 0 or 1
  float magnitude;  // positive
  float to_log2;    // magnitude * log2(e)
};

struct ForwardArguments {
  TensorMap q;  // axes: column, row, head, batch
  TensorMap k;
  TensorMap v;
  OutputView out;
  OutputView lse;  // data is null when the caller wants none
  SequenceLayout sequences;
  Band band;
  TileGrid grid;
  ScoreScale scale;
};

}  // namespace attnjit::kernel
