// dQ and the gradient of the bias. For a tile of queries and a chunk of the keys, the bias stays in
// shared memory and its gradient in registers, while a slice of the entries passes. dQ waits in the
// workspace from one chunk to the next. Each slice writes a part of the bias's gradient, and a
// helper adds those up.
#pragma once

#include "epilogue/partial_sums.cuh"
#include "pair/gradient_step.cuh"
#include "pair/producer.cuh"

namespace attnjit::kernel::pair {

// The same tile in one of its entries.
DEVICE Share only(Share share, int entry) {
  share.first_entry += entry;
  share.entries = 1;
  return share;
}

// A way of taking steps, with the bias from a chunk, whose gradient it adds up.
template <class Config, class Work>
struct ChunkSteps : Work {
  BiasTile<Config, kChunkKeys> bias;
  Accumulator<Config::kStepN>* bias_sums;
  int block_column = 0;  // in the chunk

  DEVICE void read(const Block<Config>& block, Step step) {
    Work::read(block, step, bias, block_column + step.column);
  }

  DEVICE void make_factors(Step step) {
    Work::make_factors(step);
    auto& sums = bias_sums[(block_column + step.column) / Config::kStepN];
    sums.add(this->results_.gradients);
    ptx::pin(sums.values);
  }
};

template <class Config>
class BiasGradient {
  static constexpr int kSteps = kChunkKeys / Config::kStepN;
  static constexpr int kStripFloats = kWarpRows * Config::kHeadSize;
  struct OfParts : Config {
    static constexpr Element kType = part_type(Config::kBiasType);
    static constexpr bool kEvenHeads = true;
    static constexpr bool kOutputPatches = Config::kOutputPatches && kType != Element::f32;
  };
  using Sums = Accumulator<Config::kStepN>[kSteps];

 public:
  DEVICE BiasGradient(const PairBiasGradientArguments& args, Storage<Config> storage, int warp)
      : args_(args),
        pipeline_(args.queries.pipeline),
        consumer_(storage, warp),
        chunk_(storage.chunk()) {}

  DEVICE void take_chunk(const Share& share, int column) {
    Sums sums = {};
    chunk_.wait();
    NO_UNROLL for (int entry = 0; entry < share.entries; ++entry) {
      with_suitable_work(pipeline_, only(share, entry), consumer_, [&](const auto& way) {
        take_entry(way, only(share, entry), column, sums);
      });
    }
    chunk_.release();
    store_part(share, column, sums);
  }

 private:
  DEVICE const SequenceLayout& lengths() const { return pipeline_.call.sequences; }

  template <class Work>
  DEVICE void take_entry(const Work& way, const Share& share, int column, Sums& sums) {
    ChunkSteps<Config, Work> work{way, chunk_.tile(), sums};
    const bool has_rows = share.row + consumer_.own.row() < lengths().queries;
    if (column > 0 && has_rows) {
      partial_dq(share, 0).read(work.qk_sums[0]);
      if (share.first_entry + 1 < pipeline_.pair.entries) prefetch_dq(share);
    }
    UNROLL for (int block = 0; block < kChunkKeys; block += Config::kBlockN) {
      if (block > 0 && column + block >= lengths().keys) break;
      work.block_column = block;
      consumer_.take_block(work, block == 0);
    }
    consumer_.end_tile(work);
    ptx::pin(work.qk_sums[0].values);
    if (column + kChunkKeys >= lengths().keys) {
      work.store(args_.queries, share);
    } else if (has_rows) {
      work.remove_residues(pipeline_, share, false);
      partial_dq(share, 0).write(work.qk_sums[0]);
    }
  }

  // Of the warp's rows, in the share's entry or one after it.
  DEVICE u32 strip_index(const Share& share, int entry) const {
    const PairGrid& grid = pipeline_.pair;
    const u32 strips = (lengths().queries + kWarpRows - 1u) / kWarpRows;
    const u32 head = (share.outer * grid.entries + share.first_entry + entry) * grid.heads.value;
    return (head + share.head) * strips + u32(share.row + consumer_.own.row()) / kWarpRows;
  }

  DEVICE PartialSums<kWarpSize> partial_dq(const Share& share, int entry) const {
    return {pipeline_.partial_sums, strip_index(share, entry), kStripFloats, lane()};
  }

  // The next entry's, which would otherwise keep its first product waiting for DRAM.
  DEVICE void prefetch_dq(const Share& share) const {
    constexpr u32 kLineBytes = 128;
    constexpr u64 kBytes = kStripFloats * sizeof(float);
    if (lane() * kLineBytes < kBytes) {
      ptx::prefetch_to_l2(pipeline_.partial_sums + strip_index(share, 1) * kBytes +
                          lane() * kLineBytes);
    }
  }

  DEVICE void store_part(const Share& share, int column, const Sums& sums) const {
    constexpr int kColumns = OutputPatch::kColumns;
    const Span queries = whole_entry(lengths(), 0).queries;
    UNROLL for (int first = 0; first < kChunkKeys; first += kColumns) {
      if (column + first >= lengths().keys) break;
      Accumulator<kColumns> part;
      UNROLL for (int i = 0; i < part.kValues; ++i) {
        constexpr int kInStep = Config::kStepN / 2;
        part.values[i] = sums[first / Config::kStepN + i / kInStep].values[i % kInStep];
      }
      Destination<OfParts> to(args_.parts, share.outer,
                              share.slice * pipeline_.pair.heads.value + share.head, queries,
                              share.row + consumer_.own.row(), column + first, 0);
      to.columns = kColumns;
      store_rows<OfParts>(part, {{1, 1}, {}}, to, consumer_.patch());
    }
  }

  const PairBiasGradientArguments& args_;
  const Pipeline& pipeline_;
  Consumer<Config> consumer_;
  typename Storage<Config>::ChunkRing chunk_;
};

template <class Config>
DEVICE void bias_gradient(const PairBiasGradientArguments& args) {
  const Pipeline& pipeline = args.queries.pipeline;
  const int keys = pipeline.call.sequences.keys;
  const auto for_each_chunk = [&](auto action) {
    for_each_share<Config>(pipeline.pair, [&](const Share& share, u32 /*number*/) {
      NO_UNROLL for (int column = 0; column < keys; column += kChunkKeys) action(share, column);
    });
  };
  const auto produce = [&](Storage<Config> storage, int warp) {
    with_loader(pipeline, storage, warp, [&](auto loader) {
      for_each_chunk([&](const Share& share, int column) {
        loader.load_chunk(share, column);
        NO_UNROLL for (int entry = 0; entry < share.entries; ++entry) {
          loader.load_walk(only(share, entry), column, min(column + kChunkKeys, keys),
                           all_forms<Config>(pipeline.pair));
        }
      });
    });
  };
  const auto consume = [&](Storage<Config> storage, int warp) {
    BiasGradient<Config> gradient(args, storage, warp);
    for_each_chunk([&](const Share& share, int column) { gradient.take_chunk(share, column); });
  };
  hopper::run_roles<Config, Storage<Config>>(pipeline, produce, consume);
}

}  // namespace attnjit::kernel::pair
