// The forward for few queries against many keys, which memory bandwidth limits. Under GQA, a tile's
// rows are a sequence's queries in all the heads that read one key head, so those share each load
// of K and V. The keys are divided into splits (split-KV). With c the scale, each split i yields
//
//   S_i = Q K_i^T            P_i = exp(c (S_i - m_i))         (m_i is the split's own row_max)
//   l_i = rowsum(P_i)        O_i = P_i V_i / l_i
//
// and with m = max m_i and w_i = l_i exp(c (m_i - m)), the result is O = sum w_i O_i / sum w_i.
//
// Splitting the keys, with a second kernel to merge them (loops/split_kv/merge_splits.cuh), is
// Flash-Decoding. But by default the splits are not equal: as in stream-K and LeanAttention, each
// worker gets an equal share of the whole batch's keys, wherever that ends (split_scheduler.cuh).
// Unlike there, no block waits for another's result.
//
// A block's warps divide either a split's keys (key_parallel.cuh) or its rows (row_parallel.cuh).
// A kernel with the first loop may have the second too, for sequences with more than half a tile of
// rows. Each block then takes its share of the short sequences, and after that of the long ones.
#pragma once

#include "decode/key_parallel.cuh"
#include "decode/row_parallel.cuh"

namespace attnjit::kernel::decode {

// Whether the warp finds bad offsets or a stray page, which make its results NaN.
template <class Config, class Loop>
DEVICE bool finds_fault(const DecodeArguments& args, const SplitScheduler<Config>& scheduler,
                        const Sequence& sequence, RowRange shared_rows, const Loop& loop) {
  if constexpr (!Config::kRagged) return false;
  bool found = sequence.is_broken || shared_rows.meets(sequence.queries);
  if constexpr (Config::kPaged) {
    const Columns keys = scheduler.keys_to_check();
    found |= finds_stray_page(args.call.pages, sequence, keys.begin, keys.end, loop.searcher(),
                              loop.searchers());
  }
  return __any_sync(kAllLanes, found);
}

template <class Config, template <class> class Loop>
DEVICE void process_share(const DecodeArguments& args) {
  static_assert(kLayout<Config>.bytes(Config::kStages) <= Config::kSharedBytes);
  const int warp = warp_index();
  const RowRange shared_rows =
      Config::kRagged ? offsets_of(args.call.sequences, false).shared_rows(lane(), kWarpSize)
                      : RowRange{};
  SplitScheduler<Config> scheduler(args);
  Stages<Config> stages(ptx::dynamic_shared_memory(), {args, scheduler, warp});
  // Loads return in order. Behind more than one stage, the first queries would hold up its
  // products. Long sequences do not notice, and save a copy of the loader's code.
  constexpr int kAhead = Config::kStages - 1;
  constexpr bool kIsForLong = Config::kRowParallel && Config::kTeam == 1;
  constexpr int kBeforeQueries = kAhead < 1 || kIsForLong ? kAhead : 1;
  stages.start(0, kBeforeQueries);

  NO_UNROLL for (bool is_first = true; scheduler.valid(); scheduler.advance(), is_first = false) {
    const Split split = scheduler.split();
    const Loop<Config> loop(warp, split);
    Strip<Config> strip(args, split, loop.strip(), loop.member());
    // Here its loads wait together with those of the queries.
    const bool is_broken = finds_fault(args, scheduler, split.sequence, shared_rows, loop);
    if (is_first) stages.start(kBeforeQueries, kAhead);
    if (Config::kPaged || Config::kKeyIndices) strip.wait_for_queries();
    loop.run(args, stages, strip, is_broken);
  }
}

template <class Config>
struct ForLongSequences : Config {
  static constexpr bool kRowParallel = true;
  static constexpr int kBlockN = Config::kLongBlockN;
  static constexpr int kStages = Config::kLongStages;
};

template <class Config>
DEVICE void forward(const DecodeArguments& args) {
  if constexpr (Config::kRowParallel) {
    process_share<Config, RowParallel>(args);
  } else {
    process_share<Config, KeyParallel>(args);
  }
  if constexpr (Config::kLongBlockN > 0) {
    if (!args.grid.may_have_long_sequences) return;
    __syncthreads();  // everybody has read the last results
    process_share<ForLongSequences<Config>, RowParallel>(args);
  }
}

}  // namespace attnjit::kernel::decode
