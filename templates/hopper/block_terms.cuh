// The row terms of a block of the ordered backward, as abi/ordered_arguments.h lays them out.
#pragma once

#include "abi/ordered_arguments.h"
#include "core/fragment.cuh"
#include "ptx/memory.cuh"

namespace attnjit::kernel::hopper {

template <int kQueries>
class BlockTerms {
 public:
  // One kind, for a lane's own queries.
  using Own = float[Accumulator<kQueries>::kOwnColumns];
  // Between them, a warp's lanes hold all offsets.
  using SomeOffsets = u32[kQueries / kWarpSize];

  DEVICE BlockTerms(u32 address, u32 own_lane) : address_(address), lane_(own_lane) {}

  // From `begin` up to `end`, both multiples of four.
  DEVICE void read(TermKind kind, Own& own, int begin, int end) const {
    UNROLL for (int j = begin; j < end; j += 4) {
      u32 words[4];
      ptx::load_shared(words, address_of(kind, j));
      UNROLL for (int k = 0; k < 4; ++k) own[j + k] = __uint_as_float(words[k]);
    }
  }

  DEVICE void read(SomeOffsets& words) const {
    ptx::load_shared(words, start_of(TermKind::offset) + lane_ * sizeof(words));
  }

  // For the whole warp.
  DEVICE static bool has_offsets(const SomeOffsets& words) {
    u32 bits = 0;
    UNROLL for (const u32 word : words) bits |= word;
    return __any_sync(kAllLanes, bits != 0);
  }

  DEVICE float offset(int /*r*/, int j) const {
    return __uint_as_float(ptx::load_shared(address_of(TermKind::offset, j)));
  }

 private:
  DEVICE u32 start_of(TermKind kind) const {
    return address_ + int(kind) * kQueries * sizeof(float);
  }

  DEVICE u32 address_of(TermKind kind, int j) const {
    return start_of(kind) + lane_ % 4 * kChunkBytes + (j / 4 * 16 + j % 4) * sizeof(float);
  }

  u32 address_;
  u32 lane_;
};

}  // namespace attnjit::kernel::hopper
