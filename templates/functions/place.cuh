// Calls the user's functions for a thread's scores. `b` counts sequences, and `h` query heads.
#pragma once

#include "sequence.cuh"

namespace attnjit::kernel {

// Singles out one of a score function's reads of one tensor, to be differentiated.
struct Probe {
  int tensor;
  int wanted_read;
  int reads = 0;
  u64 element = 0;  // that the wanted read met, in row-major order
};

template <class Config>
class FunctionPlace {
 public:
  DEVICE FunctionPlace(const Call& call, const Place& warp, int own_lane)
      : inputs_(call.functions),
        sequence_(warp.sequence.index),
        head_(warp.head),
        row_(warp.row + own_lane / 4),
        column_(warp.column + own_lane % 4 * 2) {}

  DEVICE bool shows(int r, int j) const {
    return Config::Functions::mask(inputs_, sequence_, head_, query(r, j), key(r, j));
  }

  // The result's slope is in the score, or with a probe in the value that it singles out.
  DEVICE auto change(float score, int r, int j, Probe* probe = nullptr) const {
    return Config::Functions::score(inputs_, probe, {score, probe ? 0.f : 1.f, !probe, true},
                                    sequence_, head_, query(r, j), key(r, j));
  }

 private:
  DEVICE int row(int r) const { return row_ + 8 * r; }
  DEVICE int column(int j) const { return column_ + (j / 2 * 8 + j % 2); }
  DEVICE int query(int r, int j) const { return Config::kKeyRows ? column(j) : row(r); }
  DEVICE int key(int r, int j) const { return Config::kKeyRows ? row(r) : column(j); }

  const FunctionInputs& inputs_;
  int sequence_;
  int head_;
  int row_;
  int column_;
};

}  // namespace attnjit::kernel
