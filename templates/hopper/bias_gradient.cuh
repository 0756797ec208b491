// The gradient of a bias with rows and columns. A tile of it stays in registers, 64 queries in each
// consumer warpgroup, while every batch entry and head that shares the bias is visited in order:
//
//   S  = Q K^T               P      = exp(c S + bias - LSE)         (c is the scale)
//   dP = dO V^T              dBias += P * (dP - delta)
//
//   producer        | the bias's tile | Q, dO, K, V of each visit ...
//   each warpgroup  | S, dP of visit i | dBias += | S, dP of visit i+1 | dBias += | ... | store |
//
// The recomputation is that of FlashAttention's backward, which has no such gradient. Here both
// sides stream past, and warpgroups overlap only by chance, with no ping-pong. One thread sums each
// element, so there are no atomics.
#pragma once

#include "hopper/producer.cuh"
#include "loops/bias_tiles.cuh"
#include "scores/score_gradient.cuh"
#include "sm90/products.cuh"
#include "sm90/roles.cuh"

namespace attnjit::kernel::hopper {

template <class Config>
DEVICE void load_visits(const BiasGradientArguments& args, Storage<Config> storage, int warp) {
  const auto visits = [&](auto action) {
    for_each_bias_tile<Config>(args, [&](const BiasTile& tile) {
      for_each_visit<Config>(args, tile,
                             [&](const Place& place, const auto& /*mask*/) { action(place); });
    });
  };
  const MainloopArguments& mainloop = args.mainloop;
  const auto stream = [&](auto ring, const MappedTensor& tensor) {
    visits([&](const Place& place) { load_block<Config>(mainloop, ring, tensor, place); });
  };
  if (warp == 0 && lane() == 0) stream(storage.qk(), mainloop.streamed_qk);
  if (warp == 1 && lane() == 0) stream(storage.vo(), mainloop.streamed_vo);
  if (warp == 2 && lane() < storage.kGroups) {
    auto ring = storage.resident(lane());
    visits([&](const Place& place) { load_resident<Config>(mainloop, ring, place); });
  }
  if (Config::kStagedBias && warp == 3 && lane() == 0) {
    auto ring = storage.bias();
    for_each_bias_tile<Config>(
        args, [&](const BiasTile& tile) { load_bias<Config>(mainloop, ring, tile.place); });
  }
}

template <class Config>
DEVICE void sum_visits(const BiasGradientArguments& args, Storage<Config> storage, int warp) {
  constexpr int kBlockN = Config::kBlockN;
  const Call& call = args.mainloop.call;
  auto queries = storage.resident(warp / sm90::kGroupWarps);
  auto keys = storage.qk();
  auto values = storage.vo();
  auto bias = storage.bias();
  ScoreProducts<kBlockN> products;

  for_each_bias_tile<Config>(args, [&](const BiasTile& tile) {
    Accumulator<kBlockN> sums{};
    bias.wait();
    for_each_visit<Config>(args, tile, [&](const Place& visit, const BlockMask<Config>& mask) {
      const Place place = visit.for_warp(warp);
      const TermsOfRows terms(args.mainloop.terms, place);
      queries.wait();
      keys.wait();
      values.wait();
      sm90::ResidentOperand<Config::kType, Config::kHeadSize, false>().multiply(
          products.scores, queries.tile().qk(), keys.tile());
      sm90::ResidentOperand<Config::kType, Config::kValueSize, false>().multiply(
          products.weight_gradients, queries.tile().vo(), values.tile());
      ptx::wgmma_commit();
      const DropoutStream dropout = dropout_stream<Config>(call, place);
      ptx::wgmma_wait<0>();
      ptx::pin(products.scores.values);
      ptx::pin(products.weight_gradients.values);
      queries.release();
      keys.release();
      values.release();

      const BlockGradient<kBlockN> block =
          differentiate<Config>(call, place, mask, terms, terms.has_offsets(),
                                StagedBias<Config>{bias.tile(), warp}, dropout, products);
      sums.add(block.gradients);
    });
    sm90::finish_reads();
    bias.release();
    store_bias_gradient<Config>(args, tile.part, tile.place.for_warp(warp), sums);
  });
}

template <class Config>
DEVICE void bias_gradient(const BiasGradientArguments& args) {
  sm90::run_roles<Config, Storage<Config>>(
      args.mainloop, [&](auto storage, int warp) { load_visits(args, storage, warp); },
      [&](auto storage, int warp) { sum_visits(args, storage, warp); });
}

}  // namespace attnjit::kernel::hopper
