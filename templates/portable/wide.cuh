// Heads too wide for the registers, at a cost that is linear in their size. A kernel computes one
// of
//
//   O = sum P_j V_j      dQ = c sum dS_j K_j      dK = c sum dS_j^T Q_j      dV = sum P_j^T dO_j
//
// over the blocks j, with P, dS and the scale c as in forward.cuh and gradient.cuh. A tile takes a
// span of blocks at a time. It first sums their S, and dP if it needs dS, over chunks of the head's
// columns, and keeps P_j or dS_j in shared memory. It then multiplies those by one slice of columns
// after the other; paired warps take half a slice each. For a span of two blocks:
//
//   each warp  | chunks of S_0 | keep | chunks of S_1 | keep | slice 0: j = 0, 1 | slice 1: ... |
//
// Between spans, the sums wait in the workspace. The online softmax and the recomputation are
// FlashAttention-2's, but that holds whole rows of the tile and of its sums on the chip. Here both
// sides stream past, and no score is computed again for another slice.
#pragma once

#include "epilogue/gradient_output.cuh"
#include "epilogue/output.cuh"
#include "epilogue/partial_sums.cuh"
#include "portable/chunks.cuh"
#include "portable/strip.cuh"

namespace attnjit::kernel::portable {

// What a thread keeps of a block for one strip.
template <class Config>
struct KeptBlock {
  Operand<Config::kType, WarpShare<Config>::kColumns> factors;
  float shrink[4] = {1, 1};  // of each row's sums before this block; filled up to a chunk

  DEVICE void scale_rows(const float (&by)[kThreadRows]) {
    UNROLL for (int r = 0; r < kThreadRows; ++r) shrink[r] = by[r];
  }
};

template <class Config>
class Wide {
  static constexpr int kStrips = Config::kStrips;
  using Share = WarpShare<Config>;
  static constexpr int kSlice = Config::kSliceColumns;
  static constexpr int kOwnSlice = kSlice / Share::kSharers;
  static constexpr bool kIsForward = !Config::kQkGradient && !Config::kVoGradient;
  static constexpr int kSize = Config::kQkGradient ? Config::kHeadSize : Config::kValueSize;
  static constexpr int kKept = chunked_layout<Config>().kept;
  static constexpr int kKeptChunks = chunked_layout<Config>().kept_chunks;
  using Slice = warp_mma::SharedTile<Config, Config::kBlockN, kSlice>;
  using Residues = Residue<Config>[kStrips];
  static_assert(sizeof(KeptBlock<Config>) == (kKeptChunks + !kIsForward) * kChunkBytes);

 public:
  // `keep(iterator, products, s, kept)` fills in what is kept of strip s, and `store(sums, s,
  // column)` writes a finished slice of it. By then the residues are complete.
  template <class Keep, class Store>
  DEVICE static void process_tile(const MainloopArguments& mainloop, const Tile& tile,
                                  Residues& residues, Keep keep, Store store) {
    BlockIterator<Config> iterator(mainloop, tile);
    NO_UNROLL for (bool first = true, more = true; more; first = false) {
      const Place start = iterator.place;
      const int blocks = min(Config::kSpan, iterator.adjacent_blocks());
      auto chunks = ChunkedProducts<Config>::start(mainloop, start, blocks);
      NO_UNROLL for (int block = 0; block < blocks; ++block, more = iterator.advance()) {
        ChunkedProducts<Config> products(chunks, Share());
        UNROLL for (int s = 0; s < kStrips; ++s) {
          KeptBlock<Config> kept;
          keep(iterator, products, s, kept);
          for_chunks(kept, block, s, threadIdx.x,
                     [](auto& words, u32 at) { ptx::store_shared(at, words); });
        }
      }
      add_span(mainloop, start, blocks, first, !more, residues, store);
    }
  }

 private:
  template <class Action>
  DEVICE static void for_chunks(KeptBlock<Config>& kept, int block, int s, u32 thread,
                                Action action) {
    const u32 first = ptx::dynamic_shared_memory() + kKept + thread * kChunkBytes;
    UNROLL for (int i = 0; i < kKeptChunks; ++i) {
      char* const held = reinterpret_cast<char*>(&kept) + i * kChunkBytes;
      u32 words[4];
      memcpy(words, held, kChunkBytes);
      action(words,
             first + ((block * kStrips + s) * kKeptChunks + i) * Config::kThreads * kChunkBytes);
      memcpy(held, words, kChunkBytes);
    }
  }

  DEVICE static auto start_slices(const MainloopArguments& mainloop, const Place& start,
                                  int blocks) {
    __syncthreads();  // everybody has finished with the chunks, and kept its factors
    return chunked_stream<Config>([&, blocks, block = 0, column = 0](u32 address) mutable {
      if (column >= kSize) return;
      const int row = start.column - block * Config::kBlockN;
      Slice{address}.load((Config::kQkGradient ? mainloop.streamed_qk : mainloop.streamed_vo).view,
                          source_of(mainloop.call, start, !Config::kKeyRows, row), column, kSize);
      if (++block < blocks) return;
      block = 0;
      column += kSlice;
    });
  }

  template <class Store>
  DEVICE static void add_span(const MainloopArguments& mainloop, const Place& start, int blocks,
                              bool first, bool last, Residues& residues, Store store) {
    auto slices = start_slices(mainloop, start, blocks);
    PartialSums<Config::kThreads> reader(mainloop.partial_sums, blockIdx.x,
                                         Config::kBlockM * round_up(kSize, kSlice));
    auto writer = reader;
    const int own_column = Share().half() * kOwnSlice;
    NO_UNROLL for (int column = 0; column < kSize; column += kSlice) {
      Accumulator<kOwnSlice> sums[kStrips] = {};
      UNROLL for (int s = 0; s < kStrips && !first; ++s) reader.read(sums[s]);
      NO_UNROLL for (int block = 0; block < blocks; ++block) {
        const Slice slice{slices.acquire() + own_column * Slice::kElementBytes};
        if (!Config::kLateLoads) slices.refill();
        UNROLL for (int half = 0; half < Share::kSharers; ++half) {
          add_kept(sums, block, half, slice.from_row(half * Share::kColumns), residues,
                   column == 0);
        }
        if (Config::kLateLoads) slices.refill();
      }
      UNROLL for (int s = 0; s < kStrips; ++s) {
        last ? store(sums[s], s, column + own_column) : writer.write(sums[s]);
      }
    }
  }

  // Adds the part of the block that this warp kept, or else its partner.
  DEVICE static void add_kept(Accumulator<kOwnSlice> (&sums)[kStrips], int block, int half,
                              const Slice& rows, Residues& residues, bool is_first_slice) {
    const u32 keeper =
        Config::kPaired ? (threadIdx.x & ~kWarpSize) + half * kWarpSize : threadIdx.x;
    Operand<Config::kType, Share::kColumns> factors[kStrips];
    UNROLL for (int s = 0; s < kStrips; ++s) {
      KeptBlock<Config> kept{};
      for_chunks(kept, block, s, keeper, [](auto& words, u32 at) { ptx::load_shared(words, at); });
      if (kIsForward) sums[s].scale_rows({kept.shrink[0], kept.shrink[1]});
      factors[s] = kept.factors;
      if (is_first_slice && residues[s].matters()) residues[s].add(factors[s]);
    }
    warp_mma::accumulate<Config>(sums, factors, rows);
  }
};

template <class Config>
DEVICE void wide_forward(const ForwardArguments& args) {
  const Call& call = args.mainloop.call;
  const WarpShare<Config> share;
  NO_UNROLL for (TileScheduler<Config> scheduler(args.mainloop); scheduler.valid();
                 scheduler.advance()) {
    const Tile tile = scheduler.tile();
    StripSoftmaxes<Config> softmax(call.scale);
    Residue<Config> no_residues[Config::kStrips];
    Wide<Config>::process_tile(
        args.mainloop, tile, no_residues,
        [&](const BlockIterator<Config>& iterator, auto& products, int s, KeptBlock<Config>& kept) {
          compute_weights(call, iterator, share.first_strip() + s, NoStagedBias(),
                          dropout_stream<Config>(call, iterator.place), softmax[s],
                          products.scores[s], kept.factors, kept);
        },
        [&](auto& sums, int s, int column) {
          store_output<Config>(args, tile, share.row_of(tile, s), sums, softmax[s].totals(),
                               EpilogueBuffer(0), column);
        });
  }
}

// One of dQ, dK and dV.
template <class Config>
DEVICE void wide_gradient(const GradientArguments& args) {
  const WarpShare<Config> share;
  NO_UNROLL for (TileScheduler<Config> scheduler(args.mainloop); scheduler.valid();
                 scheduler.advance()) {
    const Tile tile = scheduler.tile();
    Residue<Config> residues[Config::kStrips];
    UNROLL for (int s = 0; s < Config::kStrips; ++s) {
      residues[s] = {args.mainloop, {tile.sequence, tile.head, share.row_of(tile, s), 0}};
    }
    Wide<Config>::process_tile(
        args.mainloop, tile, residues,
        [&](const BlockIterator<Config>& iterator, auto& products, int s, KeptBlock<Config>& kept) {
          const auto block = products.gradient(args.mainloop, iterator.place, iterator.mask, s);
          kept.factors.convert(Config::kQkGradient ? block.gradients : block.weights);
        },
        [&](auto& sums, int s, int column) {
          const GradientOutput<Config> output(args, tile, share.row_of(tile, s), EpilogueBuffer(0));
          Config::kQkGradient ? output.store_qk(sums, residues[s], column)
                              : output.store_vo(sums, column);
        });
  }
}

}  // namespace attnjit::kernel::portable
