// dQ and the gradient of the bias, in one pass. With dS as in gradient.cuh, and c the scale:
//
//   dQ = c * sum over keys of dS K          dBias = sum over batch slices of dS
//
// For a tile of queries and a chunk of 256 keys, the bias stays in shared memory and its gradient
// in registers, while the slices of one batch split stream past:
//
//   producer        | bias of chunk 0 | Q, dO, K, V of each slice ...         | bias of chunk 1 ...
//   each warpgroup  |                 | slice 0 | slice 1 | ... | store dBias | slice 0 ...
//
// Within a slice, the steps are those of gradient.cuh. dQ waits in the workspace from one chunk to
// the next. Each batch split writes a part of dBias, and helpers/add_groups.cuh adds the parts in
// order, as in a split-K product; a single part can be the gradient itself. FlashAttention's
// backward, whose recomputation this is, has no such gradient.
//
// Where nobody wants dQ, the pass is dbias, and leaves out all that concerns it.
//
// With tiles of 64 queries, the warpgroups take alternate slices, and add up their sums at the end.
#pragma once

#include "epilogue/partial_sums.cuh"
#include "pair/bias_parts.cuh"
#include "pair/gradient_step.cuh"
#include "pair/producer.cuh"
#include "sm90/ping_pong.cuh"

namespace attnjit::kernel::pair {

// A `Work` that reads its bias from the resident chunk, and also adds each step's dS to dBias.
template <class Config, class Work>
struct ChunkSteps : Work {
  BiasTile<Config, kChunkKeys> bias;
  Accumulator<Config::kStepN>* bias_sums;
  int block_column = 0;  // in the chunk

  DEVICE void read(const Block<Config>& block, Step step) {
    Work::read(block, step, bias, block_column + step.column);
  }

  // The last factors are in use where the exits from a chunk meet. Unless they have a use after
  // that, ptxas sets registers aside for those of each exit.
  DEVICE void keep_alive() const {
    Work::keep_alive();
    if constexpr (Config::kQkGradient) {
      UNROLL for (const auto& pairs : this->gradients_.steps) ptx::keep_alive(pairs);
    }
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
  static constexpr int kStripFloats = kStripRows * Config::kHeadSize;
  using Sums = Accumulator<Config::kStepN>[kSteps];

 public:
  DEVICE BiasGradient(const PairBiasGradientArguments& args, Storage<Config> storage, int warp)
      : args_(args),
        mainloop_(args.queries.mainloop),
        consumer_(storage, warp),
        chunk_(storage.chunk()) {}

  DEVICE void process_chunk(const WorkItem& item, int column) {
    Sums sums = {};
    chunk_.wait();
    for_each_slice_set<Config>(item, [&](const WorkItem& some) {
      if (Config::kSlices == 1 || consumer_.own.wanted(some) != 0) {
        with_suitable_work(mainloop_, some, consumer_,
                           [&](const auto& path) { process_slice(path, some, column, sums); });
      } else {
        consumer_.wait_for_tile();
        consumer_.skip_tile(min(kChunkKeys, lengths().keys - column));
      }
    });
    if constexpr (Config::kSlices > 1) join_warpgroups(column, sums);
    chunk_.release();
    if (consumer_.own.slice(0) == 0) store_part(item, column, sums);
  }

 private:
  DEVICE const SequenceLayout& lengths() const { return mainloop_.call.sequences; }

  template <class Work>
  DEVICE void process_slice(const Work& path, const WorkItem& item, int column, Sums& sums) {
    ChunkSteps<Config, Work> work{path, chunk_.tile(), sums};
    const bool has_rows = item.row + consumer_.own.row() < lengths().queries;
    if (Config::kQkGradient && column > 0 && has_rows) {
      partial_dq(item, 0).read(work.qk_sums[0]);
      if (item.first_slice + 2 * Config::kSlices <= mainloop_.pair.slices) prefetch_dq(item);
    }
    UNROLL for (int block = 0; block < kChunkKeys; block += Config::kBlockN) {
      if (block > 0 && column + block >= lengths().keys) break;
      work.block_column = block;
      consumer_.process_block(work, block == 0);
    }
    consumer_.end_tile(work);
    if (!Config::kQkGradient) return;
    ptx::pin(work.qk_sums[0].values);
    if (column + kChunkKeys >= lengths().keys) {
      work.store(args_.queries, item);
    } else if (has_rows) {
      work.remove_residues(mainloop_, item, false);
      partial_dq(item, 0).write(work.qk_sums[0]);
    }
  }

  // Of the warp's rows, so many slices after its own.
  DEVICE u32 strip_index(const WorkItem& item, int slice) const {
    const PairGrid& grid = mainloop_.pair;
    const u32 strips = (lengths().queries + kStripRows - 1u) / kStripRows;
    const u32 head =
        (item.outer * grid.slices + item.first_slice + consumer_.own.slice(0) + slice) *
        grid.heads.value;
    return (head + item.head) * strips + u32(item.row + consumer_.own.row()) / kStripRows;
  }

  DEVICE PartialSums<kWarpSize> partial_dq(const WorkItem& item, int slice) const {
    return {mainloop_.partial_sums, strip_index(item, slice), kStripFloats, lane()};
  }

  // The next slice's, which would otherwise keep its first product waiting for DRAM.
  DEVICE void prefetch_dq(const WorkItem& item) const {
    constexpr u32 kLineBytes = 128;
    constexpr u64 kBytes = kStripFloats * sizeof(float);
    if (lane() * kLineBytes < kBytes) {
      ptx::prefetch_to_l2(mainloop_.partial_sums + strip_index(item, Config::kSlices) * kBytes +
                          lane() * kLineBytes);
    }
  }

  // The second passes its sums to the first, a step at a time, in the place of the chunk's bias.
  DEVICE void join_warpgroups(int column, Sums& sums) const {
    const auto meet = [] {
      ptx::named_barrier_sync(sm90::group_barrier(0), 2 * sm90::kGroupThreads);
    };
    const auto place = [&](int i) {
      return chunk_.tile().address +
             (i / 2 * sm90::kGroupThreads + threadIdx.x % sm90::kGroupThreads) * 8;
    };
    const bool is_first = consumer_.own.slice(0) == 0;
    UNROLL for (int step = 0; step < kSteps; ++step) {
      if (column + step * Config::kStepN >= lengths().keys) break;
      auto& own = sums[step];
      meet();  // nobody reads the bias any more, or the step before
      UNROLL for (int i = 0; i < own.kValues && !is_first; i += 2) {
        ptx::store_shared(place(i), own.values[i], own.values[i + 1]);
      }
      meet();  // this step is written
      Accumulator<Config::kStepN> other;
      UNROLL for (int i = 0; i < own.kValues; i += 2) {
        ptx::load_shared(other.values[i], other.values[i + 1], place(i));
      }
      own.add(other);
    }
    sm90::finish_reads();
  }

  DEVICE void store_part(const WorkItem& item, int column, const Sums& sums) const {
    constexpr int kColumns = EpilogueBuffer::kColumns;
    UNROLL for (int first = 0; first < kChunkKeys; first += kColumns) {
      if (column + first >= lengths().keys) break;
      Accumulator<kColumns> part;
      UNROLL for (int i = 0; i < part.kValues; ++i) {
        constexpr int kInStep = Config::kStepN / 2;
        part.values[i] = sums[first / Config::kStepN + i / kInStep].values[i % kInStep];
      }
      const auto to = place_in_part<Config>(mainloop_, args_.parts, item,
                                            item.row + consumer_.own.row(), column + first);
      store_rows<OfParts<Config>>(part, {{1, 1}, {}}, to, consumer_.epilogue_buffer());
    }
  }

  const PairBiasGradientArguments& args_;
  const MainloopArguments& mainloop_;
  Consumer<Config> consumer_;
  typename Storage<Config>::ChunkRing chunk_;
};

template <class Config>
DEVICE void bias_gradient(const PairBiasGradientArguments& args) {
  const MainloopArguments& mainloop = args.queries.mainloop;
  const int keys = mainloop.call.sequences.keys;
  const auto for_each_chunk = [&](auto action) {
    for_each_work_item<Config>(mainloop.pair, [&](const WorkItem& item, u32 /*number*/) {
      NO_UNROLL for (int column = 0; column < keys; column += kChunkKeys) action(item, column);
    });
  };
  const auto produce = [&](Storage<Config> storage, int warp) {
    with_loader(mainloop, storage, warp, [&](auto loader) {
      for_each_chunk([&](const WorkItem& item, int column) {
        loader.load_chunk(item, column);
        for_each_slice_set<Config>(item, [&](const WorkItem& some) {
          loader.load_item(some, column, min(column + kChunkKeys, keys),
                           all_forms<Config>(mainloop.pair));
        });
      });
    });
  };
  const auto consume = [&](Storage<Config> storage, int warp) {
    BiasGradient<Config> gradient(args, storage, warp);
    for_each_chunk([&](const WorkItem& item, int column) { gradient.process_chunk(item, column); });
  };
  sm90::run_roles<Config, Storage<Config>>(mainloop, produce, consume);
}

}  // namespace attnjit::kernel::pair
