// The work of the bias gradient. A block owns a tile of it, and visits every batch entry and head
// that the bias broadcasts over, always in the same order. Where the tiles are few, each split of
// one visits some of those.
#pragma once

#include "core/view.cuh"
#include "sparse/block_mask.cuh"

namespace attnjit::kernel {

struct BiasTile {
  int segment;
  Place place;  // of the first batch entry and head that share it
  u32 split;
  u32 part;  // counts the splits of all that the gradient keeps apart
};

template <class Config, class Action>
DEVICE void for_each_bias_tile(const BiasGradientArguments& args, Action action) {
  const Call& call = args.mainloop.call;
  u32 index = blockIdx.x;
  NO_UNROLL for (u32 part = 0; part < count_of(args.kept) * args.splits.value; ++part) {
    const u32 owner = divide(part, args.splits);
    const OuterIndex at(owner, args.kept);
    const Sequence sequence = Config::kRagged ? sequence_at(call.sequences, at.batch)
                                              : whole_entry(call.sequences, at.batch);
    const int head = at.group * call.heads.per_group.value + at.head;
    const u32 across = (sequence.keys.slots + Config::kBlockN - 1) / Config::kBlockN;
    const u32 tiles = (sequence.queries.slots + Config::kBlockM - 1) / Config::kBlockM * across;
    NO_UNROLL for (; index < tiles; index += gridDim.x) {
      action(BiasTile{at.batch,
                      {sequence, head, int(index / across * Config::kBlockM),
                       int(index % across * Config::kBlockN)},
                      part - owner * args.splits.value,
                      part});
    }
    index -= tiles;
  }
}

// Leaves out the visits that the band or a sparse mask hides.
template <class Config, class Action>
DEVICE void for_each_visit(const BiasGradientArguments& args, const BiasTile& tile, Action action) {
  const Call& call = args.mainloop.call;
  // The splits take turns along one axis.
  const OuterAxes& step = args.split_steps;
  const auto first = [&](int own_step) { return own_step > 1 ? int(tile.split) : 0; };
  NO_UNROLL for (int batch = first(step.batches); batch < args.summed.batches;
                 batch += step.batches) {
    Place place = tile.place;
    place.sequence = Config::kRagged ? sequence_at(call.sequences, tile.segment + batch)
                                     : whole_entry(call.sequences, tile.segment + batch);
    BlockMask<Config> mask(args.mainloop, place.sequence);
    if (!mask.meets(place, Config::kBlockM, Config::kBlockN)) continue;
    NO_UNROLL for (int group = first(step.groups); group < args.summed.groups;
                   group += step.groups) {
      NO_UNROLL for (int head = first(step.heads); head < args.summed.heads; head += step.heads) {
        place.head = tile.place.head + group * call.heads.per_group.value + head;
        if (mask.go_to(place)) action(place, mask);
      }
    }
  }
}

template <class Config>
DEVICE void store_bias_gradient(const BiasGradientArguments& args, u32 part, const Place& warp,
                                Accumulator<Config::kBlockN>& sums) {
  constexpr Element kType = Config::kBiasType;
  constexpr int kBytes = bytes_of(kType);
  const Sequence& sequence = warp.sequence;
  const int columns = own_columns_before(sequence.keys.slots - warp.column);
  UNROLL for (int r = 0; r < kThreadRows; ++r) {
    const int row = warp.row + row_in_warp(r);
    if (!owns(sequence.queries, row)) continue;
    if (args.parts.data) {
      auto* const pairs = address<Pair<Element::f32>>(args.parts, 0, part, row) + warp.column / 2;
      UNROLL for (int j = 0; j < sums.kOwnColumns; j += 2) {
        if (j < columns) pairs[column_in_warp(j) / 2] = {sums.at(r, j), sums.at(r, j + 1)};
      }
      continue;
    }
    char* const first = address(args.gradient, args.mainloop.call.heads, sequence.batch, warp.head,
                                sequence.queries.start + row) +
                        (sequence.keys.start + warp.column) * static_cast<long long>(kBytes);
    if (kType != Element::f32 && args.stores_pairs) {
      UNROLL for (int j = 0; j < sums.kOwnColumns; j += 2) {
        const Pair<kType> pair = ptx::pack<kType>(sums.at(r, j), sums.at(r, j + 1));
        if (j < columns) *reinterpret_cast<Pair<kType>*>(first + column_in_warp(j) * kBytes) = pair;
      }
    } else {
      UNROLL for (int j = 0; j < sums.kOwnColumns; ++j) {
        if (j < columns) store_element(kType, first + column_in_warp(j) * kBytes, sums.at(r, j));
      }
    }
  }
}

}  // namespace attnjit::kernel
