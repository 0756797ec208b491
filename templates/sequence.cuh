// Sequence addressing: the lengths of a batch entry. Row and key indices everywhere else count
// from the start of their own sequence.
#pragma once

#include "arguments.h"
#include "base.cuh"

namespace attnjit::kernel {

struct Sequence {
  int queries;
  int keys;

  DEVICE Sequence(const SequenceLayout& layout, int /*batch*/)
      : queries(layout.queries), keys(layout.keys) {}

  DEVICE bool has_query(int row) const { return u32(row) < u32(queries); }
};

}  // namespace attnjit::kernel
