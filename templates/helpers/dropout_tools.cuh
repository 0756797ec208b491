// Shows which scores dropout keeps, and moves its state on.
#pragma once

#include "helpers/rows.cuh"
#include "scores/dropout.cuh"

namespace attnjit::kernel {

template <class Config>
DEVICE void dropout_mask(const DropoutMaskArguments& args) {
  NO_UNROLL for (int segment = 0; segment < args.sequences.segments; ++segment) {
    const Sequence sequence = sequence_at(args.sequences, segment);
    if (sequence.queries.count == 0) continue;
    for_each_warp_row(
        {1, 1, args.head_count}, sequence.queries.count, [&](const OuterIndex& at, int query) {
          const DropoutStream stream(args.dropout, sequence.index, at.head);
          char* const row = address(args.keep, args.heads, sequence.batch, at.head,
                                    sequence.queries.start + query);
          NO_UNROLL for (int key = lane(); key < sequence.keys.count; key += kWarpSize) {
            row[sequence.keys.start + key] = stream.keeps(args.dropout, query, key);
          }
        });
  }
}

template <class Config>
DEVICE void advance_dropout(const AdvanceDropoutArguments& args) {
  if (threadIdx.x == 0) ++args.state[1];
}

}  // namespace attnjit::kernel
