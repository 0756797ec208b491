// The forward for few queries against many keys, which memory bandwidth limits. Under GQA, a tile's
// rows are a sequence's queries in all the heads that read one key head, so those share each load
// of K and V. The keys are divided into splits (split-KV). With c the scale, each split i yields
//
//   S_i = Q K_i^T            P_i = exp(c (S_i - m_i))         (m_i is the split's own row_max)
//   l_i = rowsum(P_i)        O_i = P_i V_i / l_i
//
// and with m = max m_i and w_i = l_i exp(c (m_i - m)), the result is O = sum w_i O_i / sum w_i.
//
// A tile has as many strips of 16 rows as it needs, and the warps that this leaves over divide each
// stage's keys. They merge by the same formula, in shared memory. For one strip and two warps:
//
//   cp.async  | the stages ahead, on into the next split ...
//   warp 0    | barrier | block 0 | barrier | block 2 | ... | barrier | merge, store |
//   warp 1    | barrier | block 1 | barrier | block 3 | ... | barrier | merge, store |
//
// One kernel so serves any number of queries and heads. Splitting the keys, with a second kernel to
// merge them (merge_splits.cuh), is Flash-Decoding. But by default the splits are not equal: as in
// stream-K and LeanAttention, each worker gets an equal share of the whole batch's keys, wherever
// that ends (split_scheduler.cuh). Unlike there, no block waits for another's result.
#pragma once

#include "decode/byte_products.cuh"
#include "decode/split_epilogue.cuh"
#include "decode/stage.cuh"
#include "warp_mma/stream.cuh"
#include "warp_mma/tensor_products.cuh"

namespace attnjit::kernel::decode {

template <class Config>
DEVICE void process_block(const Strip<Config>& strip, Stage<Config> stage, int block, int first_key,
                          Accumulator<Config::kBlockN>& addends, Softmax<Config>& softmax,
                          Accumulator<Config::kValueSize> (&output)[1]) {
  Accumulator<Config::kBlockN> scores[1] = {};
  Operand<Config::kType, Config::kBlockN> weights[1];
  if constexpr (Config::kBytes == Bytes::none) {
    warp_mma::multiply<Config>(scores, strip, stage.keys(block));
  } else {
    multiply_bytes<Config>(scores[0], strip, stage.keys(block));
  }
  strip.to_scores(scores[0], addends, first_key);
  softmax.update(scores[0], weights[0], output[0], [](auto& /*pairs*/, int /*step*/) {});
  if constexpr (Config::kBytes == Bytes::none) {
    warp_mma::accumulate<Config>(output, weights, stage.values(block));
  } else {
    accumulate_bytes<Config>(output[0], weights[0], stage.values(block));
  }
}

// Whether the warp's result for a strip is to be NaN, because of bad offsets or a stray page. One
// NaN reaches the whole row in the merge, so the warps that share the strip divide the search.
template <class Config>
DEVICE bool is_strip_broken(const DecodeArguments& args, const SplitScheduler<Config>& scheduler,
                            const Sequence& sequence, RowRange shared_rows, int log2_strips) {
  if constexpr (!Config::kRagged) return false;
  bool found = sequence.is_broken || shared_rows.meets(sequence.queries);
  if constexpr (Config::kPaged) {
    const Columns keys = scheduler.scheduled_keys();
    found |= finds_stray_page(args.call.pages, sequence, keys.begin, keys.end,
                              (warp_index() >> log2_strips) * kWarpSize + lane(),
                              Config::kThreads >> log2_strips);
  }
  return __any_sync(kAllLanes, found);
}

template <class Config>
DEVICE void forward(const DecodeArguments& args) {
  constexpr int kWarps = Config::kBlockM / kStripRows;
  const int warp = warp_index();
  const RowRange shared_rows =
      Config::kRagged ? offsets_of(args.call.sequences, false).shared_rows(lane(), kWarpSize)
                      : RowRange{};
  SplitScheduler<Config> scheduler(args);
  warp_mma::Stream<Config::kStages, Config::kStageBytes, StageLoader<Config>> stages(
      ptx::dynamic_shared_memory(), {args, scheduler, warp});
  // Loads return in order. Behind more than one stage, the first queries would hold up its
  // products.
  constexpr int kAhead = Config::kStages - 1;
  constexpr int kBeforeQueries = kAhead < 1 ? kAhead : 1;
  stages.start(0, kBeforeQueries);

  NO_UNROLL for (bool is_first = true; scheduler.valid(); scheduler.advance(), is_first = false) {
    const Split split = scheduler.split();
    const int log2_strips = 32 - __clz((split.rows - 1) / kStripRows);
    const int own_strip = warp & ((1 << log2_strips) - 1);
    const int own_rows = split.rows - own_strip * kStripRows;
    const Strip<Config> strip(args, split, own_strip);
    // Here its loads wait together with those of the queries.
    const bool is_broken =
        is_strip_broken(args, scheduler, split.sequence, shared_rows, log2_strips);
    if (is_first) stages.start(kBeforeQueries, kAhead);
    Softmax<Config> softmax(args.call.scale);
    softmax.clear();
    Accumulator<Config::kValueSize> output[1] = {};

    Stage<Config> stage;
    int first_key = split.keys.begin;
    // As a `for`, this gives other machine code; behind NO_UNROLL, clang-format misreads a `do`.
#pragma unroll 1
    do {
      const int first_block = warp >> log2_strips;
      const int own_key = first_key + first_block * Config::kBlockN;
      Accumulator<Config::kBlockN> addends{};
      if (own_rows > 0 && own_key < split.keys.end) addends = strip.addends(own_key);
      stage = {stages.acquire()};
      if (!Config::kLateLoads) stages.refill();
      NO_UNROLL for (int block = first_block; own_rows > 0 && block < kWarps;
                     block += kWarps >> log2_strips) {
        const int key = first_key + block * Config::kBlockN;
        if (key >= split.keys.end) continue;
        if (block != first_block) addends = strip.addends(key);
        process_block(strip, stage, block, key, addends, softmax, output);
      }
      if (Config::kLateLoads) stages.refill();
      first_key += scheduler.kStageKeys;
    } while (first_key < split.keys.end);

    const WarpResults<Config> results{stage.address};
    RowTotals totals = softmax.totals();
    if (is_broken) totals.sum[0] = totals.sum[1] = not_a_number();
    __syncthreads();  // everybody has read the stage
    results.write(warp, own_rows, output[0], totals, args.call.scale);
    __syncthreads();  // every warp's result is there
    finish_split(args, split, log2_strips, results);
  }
}

}  // namespace attnjit::kernel::decode
