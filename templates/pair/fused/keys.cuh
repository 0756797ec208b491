// The fused backward's warpgroups that own keys. They make P and dS, and sum dK, dV and the bias's
// gradient. The latter takes half of their registers, so a step keeps as little in flight as it
// can.
#pragma once

#include "epilogue/partial_sums.cuh"
#include "pair/bias_parts.cuh"
#include "pair/consumer.cuh"
#include "pair/fused/exponents.cuh"

namespace attnjit::kernel::pair {

template <class Config>
class KeySums {
  using Storage = FusedStorage<Config>;
  using Scores = Accumulator<kFusedStep>;
  using Factors = Operand<Config::kType, kFusedStep>;
  using BiasSums = Scores[kChunkKeys / kFusedStep];

  // Of one slice.
  struct Sums {
    Accumulator<Config::kHeadSize> keys;
    Accumulator<Config::kValueSize> values;
  };

  // A step's results, whose products start with the next step's.
  struct Pending {
    Factors weights;
    Factors gradients;
    QueryBlock<Config> block;
  };

 public:
  DEVICE KeySums(const PairFusedGradientArguments& args, Storage storage, int warp)
      : args_(args),
        mainloop_(args.keys.mainloop),
        storage_(storage),
        own_{warp},
        tiles_(storage.base),
        blocks_(storage.base),
        terms_(storage.base),
        chunk_(storage.base),
        gradients_(storage.base) {
    ptx::pin(gradients_lane_);
  }

  DEVICE void process_chunk(const WorkItem& item, int chunk) {
    BiasSums bias_sums = {};
    chunk_.wait();
    for_each_slice_set<Config>(
        item, [&](const WorkItem& slice) { process_slice(slice, chunk, bias_sums); });
    if (args_.parts.data) {
      store_transposed_part<Config>(bias_sums, mainloop_, args_.parts, item, chunk, own_.row(),
                                    chunk_.tile(), bias_lane_);
    }
    sm90::finish_reads();
    chunk_.release();
  }

 private:
  DEVICE const SequenceLayout& lengths() const { return mainloop_.call.sequences; }
  DEVICE bool has_keys(const WorkItem& item) const {
    return item.row + own_.row() < lengths().keys;
  }

  DEVICE void process_slice(const WorkItem& slice, int chunk, BiasSums& bias_sums) {
    Sums sums{};
    if (chunk > 0 && has_keys(slice)) {
      auto saved = partial_sums(slice);
      saved.read(sums.keys);
      saved.read(sums.values);
    }
    tiles_.wait();
    const Resident<Config> tile = tiles_.tile();
    Scores addends = tile.extras().of_rows(0, own_.row());
    addends.scale_rows({kLog2E, kLog2E});
    OwnRows<Config, typename Resident<Config>::Qk, Config::kTileInRegisters> keys(tile.qk(), own_);
    OwnRows<Config, typename Resident<Config>::Vo, Config::kTileInRegisters> values(tile.vo(),
                                                                                    own_);
    Pending pending;
    UNROLL for (int column = 0; column < kChunkKeys; column += kFusedStep) {
      const Step step{column % kFusedQueries, 0};
      const bool starts_block = step.column == 0;
      if (column > 0) {
        if (starts_block && chunk + column >= lengths().queries) break;
        accumulate(sums, pending, kFusedStep - step.column);
      }
      if (starts_block) terms_.wait();
      const QueryBlock<Config> block = blocks_.tile();
      const BlockTerms terms = terms_.tile().from_query(step.column);
      Exponents<Config> exponents(mainloop_.call, addends, chunk_.tile().read(bias_lane_, column));
      const bool cuts = terms.takes_short_cut();
      keys.multiply(exponents.products, block.q(), step);
      subtract(exponents.products, terms.bases());
      ptx::wgmma_commit();
      // For the last block's dS. The fence is slow, and here the warp waits anyway.
      if (column > 0 && starts_block) ptx::fence_async_proxy();
      ptx::wgmma_wait<0>();
      ptx::pin(exponents.products.values);
      // Once at most, since no grid has a second row. ptxas would predicate a plain branch, and
      // every step would then issue its instructions.
      NO_UNROLL for (bool more = !__any_sync(kAllLanes, cuts); __builtin_expect(more, false);
                     more = blockIdx.y != 0) {
        exponents.work_out_in_full(mainloop_.call, tile.extras().of_rows(0, own_.row()), terms);
      }
      // The last block's products have ended.
      if (column > 0 && starts_block) gradients_.hand_over_if(true);
      Scores excess ANY_VALUE;
      values.multiply(excess, block.grad_out(), step);
      subtract(excess, terms.deltas());
      ptx::wgmma_commit();
      Scores weights = exponents.weights();
      ptx::pin(weights.values);
      ptx::wgmma_wait<0>();
      ptx::pin(excess.values);
      Scores gradients;
      UNROLL for (int i = 0; i < Scores::kValues; ++i) {
        gradients.values[i] = weights.values[i] * excess.values[i];
      }
      bias_sums[column / kFusedStep].add(gradients);
      ptx::pin(bias_sums[column / kFusedStep].values);
      pending.weights.convert(weights);
      pending.gradients.convert(gradients);
      pending.block = block;
      share(pending.gradients, step.column);
      if (!starts_block) {
        blocks_.advance();
        terms_.advance();
      }
    }
    accumulate(sums, pending, kFusedStep);
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(sums.keys.values);
    ptx::pin(sums.values.values);
    keys.keep_alive();
    values.keep_alive();
    ptx::keep_alive(ones_.pairs);
    leave(sums, slice, chunk);
    ptx::fence_async_proxy();  // for dS, and for the next V, which overwrites dV
    gradients_.hand_over_if(true);
    tiles_.advance();
  }

  // `row` is the step's first in its block.
  DEVICE static void accumulate(Sums& sums, Pending& step, int row) {
    ptx::pin(sums.values.values);
    ptx::pin(sums.keys.values);
    ptx::pin(step.weights.steps);
    ptx::pin(step.gradients.steps);
    ptx::wgmma_fence();
    UNROLL for (int i = 0; i < Factors::kSteps; ++i) {
      ptx::wgmma<true>(sums.values.values, step.weights.steps[i],
                       step.block.grad_out().template part<kFusedStep>(0, row).row_step(i), true);
      ptx::wgmma<true>(sums.keys.values, step.gradients.steps[i],
                       step.block.q().template part<kFusedStep>(0, row).row_step(i), true);
    }
  }

  DEVICE void subtract(Scores& products, FactorRows<1, kFusedStep> terms) const {
    ptx::wgmma<false>(products.values, ones_.pairs, terms.part<kFusedStep>(0, 0).column_step(0),
                      true);
  }

  // The swizzle is an XOR, so a lane's other places are a constant away from its first.
  DEVICE void share(const Factors& gradients, int column) const {
    UNROLL for (int i = 0; i < gradients.kSteps; ++i) {
      const u32 bytes = (column + i * kStepDepth) * sm90::kElementBytes;
      ptx::store_matrices((gradients_.tile().address + gradients_lane_) ^ bytes,
                          gradients.steps[i]);
    }
  }

  // dK and dV wait in the workspace from one chunk of queries to the next.
  DEVICE PartialSums<kWarpSize> partial_sums(const WorkItem& slice) const {
    const u32 strips = (lengths().keys + kStripRows - 1u) / kStripRows;
    const PairGrid& grid = mainloop_.pair;
    const u32 head =
        (slice.outer * grid.slices + slice.first_slice) * grid.heads.value + slice.head;
    return {mainloop_.partial_sums, head * strips + u32(slice.row + own_.row()) / kStripRows,
            kStripRows * (Config::kHeadSize + Config::kValueSize), int(ptx::lane_read_afresh())};
  }

  DEVICE void leave(const Sums& sums, const WorkItem& slice, int chunk) const {
    if (is_last_chunk(mainloop_, chunk)) {
      const TileResults<Config> results{tiles_.tile()};
      write_rows(sums.keys, mainloop_.call.changes.scale, results.keys());
      write_rows(sums.values, 1, results.values());
    } else if (has_keys(slice)) {
      auto saved = partial_sums(slice);
      saved.write(sums.keys);
      saved.write(sums.values);
    }
  }

  template <int kColumns, class Rows>
  DEVICE void write_rows(const Accumulator<kColumns>& sums, float factor, Rows to) const {
    const u32 own = ptx::lane_read_afresh();
    UNROLL for (int first = 0; first < sums.kOwnColumns; first += 4) {
      u32 pairs[4] = {};
      UNROLL for (int i = 0; i < 4 && first + i < sums.kOwnColumns; ++i) {
        pairs[i] = scaled_pair<Config::kType>(sums, {{factor, factor}, {}}, first + i);
      }
      write_step(pairs, own,
                 [&](int row, int half) { return to.chunk(own_.row() + row, first / 2 + half); });
    }
  }

  const PairFusedGradientArguments& args_;
  const MainloopArguments& mainloop_;
  Storage storage_;
  WarpShare<Config> own_;
  typename Storage::TileRing tiles_;
  typename Storage::BlockRing blocks_;
  typename Storage::TermsRing terms_;
  typename Storage::ChunkRing chunk_;
  typename Storage::GradientRing gradients_;
  u32 bias_lane_ = BiasTile<Config, kChunkKeys>::lane_offset(own_.row());
  EqualRows ones_{kLowOne, 0};  // times a row of factors, its first number
  u32 gradients_lane_ = swizzled(own_.row() + lane() % 16, lane() / 16);
};

}  // namespace attnjit::kernel::pair
