// What the families' fused backward kernels share. Such a kernel holds all of a head's keys in one
// tile. As a block of queries streams past, warps add to their own rows of dK and dV, and leave the
// scores' gradients in shared memory, which are all that the block's dQ needs. That takes five
// products, and reads each tensor once.
#pragma once

#include "epilogue/gradient_output.cuh"
#include "epilogue/partial_sums.cuh"
#include "scores/statistics.cuh"

namespace attnjit::kernel {

// One split of the queries that meet a tile of keys: consecutive blocks, counted through all its
// query heads. It may have none.
template <class Config>
class QuerySplit {
 public:
  DEVICE static u32 count(const FusedGradientArguments& args) {
    return args.keys.mainloop.call.sequences.segments * args.key_heads * splits_of(args);
  }

  DEVICE QuerySplit(const FusedGradientArguments& args, u32 index) {
    const MainloopArguments& mainloop = args.keys.mainloop;
    const u32 tile_index = index / splits_of(args);
    const u32 per_head = (mainloop.call.sequences.queries + Config::kBlockN - 1) / Config::kBlockN;
    const u32 all = args.reduces_splits ? 0 : per_head * mainloop.heads_per_tile;
    const u32 per_split = (all + args.query_splits - 1) / args.query_splits;
    const u32 first = min(index % splits_of(args) * per_split, all);
    blocks_left = min(per_split, all - first);
    place = {whole_entry(mainloop.call.sequences, tile_index / args.key_heads),
             int(tile_index % args.key_heads * mainloop.heads_per_tile + first / per_head), 0,
             int(first % per_head * Config::kBlockN)};
  }

  DEVICE void advance() {
    --blocks_left;
    place.column += Config::kBlockN;
    if (place.column < place.sequence.queries.count) return;
    place.column = 0;
    ++place.head;
  }

  // Stores dK and dV of a strip of keys, or leaves them for the launch that adds up the splits.
  // `strip` counts among the thread's own strips.
  template <int kThreads>
  DEVICE static void finish(const FusedGradientArguments& args, u32 index, int thread, int strip,
                            int first_key, Accumulator<Config::kHeadSize> qk,
                            Accumulator<Config::kValueSize> vo, EpilogueBuffer buffer) {
    const MainloopArguments& mainloop = args.keys.mainloop;
    if (first_key >= mainloop.call.sequences.keys) return;
    const auto saved = [&](u32 part) {
      const int floats = (qk.kValues + vo.kValues) * kThreads;
      return PartialSums<kThreads>(mainloop.partial_sums, part * Config::kStrips + strip, floats,
                                   thread);
    };
    if (args.query_splits > 1 && !args.reduces_splits) {
      auto part = saved(index);
      part.write(qk);
      return part.write(vo);
    }
    NO_UNROLL for (int i = 0; i < args.query_splits && args.reduces_splits; ++i) {
      auto part = saved(index * args.query_splits + i);
      part.add_to(qk);
      part.add_to(vo);
    }
    const Tile tile{whole_entry(mainloop.call.sequences, index / args.key_heads),
                    int(index % args.key_heads), 0};
    const GradientOutput<Config> output(args.keys, tile, first_key, buffer);
    output.store_qk(qk);
    output.store_vo(vo);
  }

  Place place;
  int blocks_left;

 private:
  DEVICE static u32 splits_of(const FusedGradientArguments& args) {
    return args.reduces_splits ? 1 : args.query_splits;
  }
};

// The terms of a block's query `row`, from its rows of O and dO in shared memory.
template <class Config, class Rows>
DEVICE RowTerms terms_from_rows(const RowTermsArguments& args, const Place& block, int row,
                                const RowStatistics& statistics, const Rows& output,
                                const Rows& grad_out) {
  constexpr int kChunks = round_up(Config::kValueSize, 8) / 8;
  float product = 0;
  NO_UNROLL for (int i = 0; i < kChunks; ++i) {
    u32 first[4];
    u32 second[4];
    ptx::load_shared(first, output.chunk(row, i));
    ptx::load_shared(second, grad_out.chunk(row, i));
    product += add_chunk_product<Config::kType>(0, first, second);
  }
  const float grad_lse =
      read_grad_lse(args, statistics, block.sequence.batch, block.head, block.column + row);
  return terms_of(statistics, args.scale, product - grad_lse);
}

// Writes those to shared memory. `note` goes to their spare word.
template <class Config, class Rows>
DEVICE void write_terms(const FusedGradientArguments& args, const Place& block, int row,
                        const RowStatistics& statistics, const Rows& output, const Rows& grad_out,
                        u32 address, float note = 0) {
  const RowTerms terms =
      terms_from_rows<Config>(args.rows, block, row, statistics, output, grad_out);
  ptx::store_shared(address, {__float_as_uint(terms.base), __float_as_uint(terms.delta),
                              __float_as_uint(terms.offset), __float_as_uint(note)});
}

// A strip's score gradients go to shared memory with keys as rows. Nothing has masked those past
// the last key, and they may be infinite.
template <class Config, int kColumns, class Gradients>
DEVICE void share_gradients(const Operand<Config::kType, kColumns>& gradients, const Gradients& to,
                            int first_key, int keys, int column) {
  const u32 own = ptx::lane_read_afresh();
  UNROLL for (int step = 0; step < gradients.kSteps; ++step) {
    u32 pairs[4];
    UNROLL for (int i = 0; i < 4; ++i) {
      pairs[i] = first_key + int(own / 4) + i % 2 * 8 < keys ? gradients.steps[step][i] : 0;
    }
    write_step(pairs, own, [&](int row, int half) {
      return to.chunk(first_key + row, column / 8 + 2 * step + half);
    });
  }
}

template <class Config>
DEVICE void store_query_gradient(const FusedGradientArguments& args, const Place& block, int strip,
                                 Accumulator<Config::kHeadSize> sums,
                                 const Residue<Config>& residue, EpilogueBuffer buffer) {
  const Place warp{block.sequence, block.head, block.column + strip * kStripRows, 0};
  if (residue.matters()) sums = residue.removed_from(sums, args.keys.mainloop, warp, 0);
  const Tile queries{block.sequence, block.head, block.column};
  GradientOutput<Config, false>(args.keys, queries, warp.row, buffer)
      .store(args.grad_q, sums, args.keys.mainloop.call.changes.scale, 0, Config::kHeadSize);
}

}  // namespace attnjit::kernel
