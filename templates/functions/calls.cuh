// Calls the user's functions. `b` counts sequences, and `h` query heads.
#pragma once

#include "indexing/sequence.cuh"

namespace attnjit::kernel {

// Singles out one of a score function's reads of one tensor, to be differentiated.
struct Probe {
  int tensor;
  int wanted_read;
  int reads = 0;
  u64 element = 0;  // that the wanted read met, in row-major order
};

constexpr int kWordColumns = 2 * kWarpSize;

// Asks the mask function about a strip's 16 rows in two neighbouring columns, and for each further
// word in the two that lie kWordColumns on. Bit 2 * row + column says that it shows that score.
// Fewer rows at once take fewer registers.
template <class Config, bool kKeyRows, int kRowsAtOnce, int kWords>
DEVICE void call_mask_function(u32 (&words)[kWords], const FunctionInputs& inputs, int sequence,
                               int head, int first_row, int first_column) {
  UNROLL for (int w = 0; w < kWords; ++w) words[w] = 0;
  NO_UNROLL for (int done = 0; done < kStripRows; done += kRowsAtOnce) {
    u32 bits[kWords] = {};
    UNROLL for (int i = 0; i < 2 * kRowsAtOnce; ++i) {
      UNROLL for (int w = 0; w < kWords; ++w) {
        const int row = first_row + done + i / 2;
        const int column = first_column + w * kWordColumns + i % 2;
        if (Config::Functions::mask(inputs, sequence, head, kKeyRows ? column : row,
                                    kKeyRows ? row : column))
          bits[w] |= 1u << i;
      }
    }
    UNROLL for (int w = 0; w < kWords; ++w) words[w] |= bits[w] << 2 * done;
  }
}

// For a thread's score in its row r and its column j. The result's derivative is in the score, or
// with a probe in the value that it singles out.
template <class Config>
DEVICE auto call_score_function(const Call& call, const Place& warp, int r, int j, float score,
                                Probe* probe = nullptr) {
  const int row = warp.row + row_in_warp(0) + 8 * r;
  const int column = warp.column + column_in_warp(0) + (j / 2 * 8 + j % 2);
  return Config::Functions::score(call.functions, probe, {score, probe ? 0.f : 1.f, !probe, true},
                                  warp.sequence.index, warp.head, Config::kKeyRows ? column : row,
                                  Config::kKeyRows ? row : column);
}

}  // namespace attnjit::kernel
