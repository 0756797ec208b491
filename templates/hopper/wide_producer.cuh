// The wide loops' loads and roles. The producer's warps have the jobs that producer.cuh gives them.
#pragma once

#include "hopper/producer.cuh"
#include "hopper/wide_storage.cuh"
#include "sm90/roles.cuh"

namespace attnjit::kernel::hopper {

template <class Config, bool kIsQk>
DEVICE void stream_wide(const MainloopArguments& mainloop, WideStorage<Config> storage) {
  using Matrices = typename WideStorage<Config>::template Matrices<kIsQk>;
  using Held = typename Matrices::Held;
  const MappedTensor& streamed = kIsQk ? mainloop.streamed_qk : mainloop.streamed_vo;
  ptx::prefetch_tensor_map(streamed.map);
  auto ring = storage.template stream<kIsQk>();
  auto terms = storage.terms();
  for_each_queued_tile<Config, false>(mainloop, storage.queue(), [&](auto blocks) {
    if constexpr (Matrices::kHeld > 0) {
      Held{ring.tile().address}.load(ring.expect(Held::kBytes),
                                     kIsQk ? mainloop.resident_qk : mainloop.resident_vo,
                                     resident_rows<Config>(mainloop.call, blocks.place, 0));
      ring.advance();
    }
    bool is_announced = !kIsQk || mainloop.ticket == nullptr;
    NO_UNROLL for (bool more = true; more; more = blocks.advance()) {
      if (!is_announced && blocks.is_within(NearEnd::kBlocksBefore)) {
        storage.near_end().announce();
        is_announced = true;
      }
      const auto from = streamed_rows<Config>(mainloop.call, blocks.place);
      ring.load(streamed, from);
      if (!kIsQk) terms.load(mainloop.streamed_terms, from);
    }
  });
}

// The resident columns that stay in shared memory. The held ones are prefetched with them.
template <class Config>
DEVICE void load_wide_tiles(const MainloopArguments& mainloop, WideStorage<Config> storage) {
  auto qk = storage.template rest<true>();
  auto vo = storage.template rest<false>();
  for_each_queued_tile<Config, false>(mainloop, storage.queue(), [&](const auto& blocks) {
    const auto from = resident_rows<Config>(mainloop.call, blocks.place, 0);
    prefetch_resident<Config>(mainloop, blocks.place, 0);
    qk.load(mainloop.resident_qk, from, int{Config::kHeldQk});
    if (Config::kScoreGradient) vo.load(mainloop.resident_vo, from, int{Config::kHeldVo});
  });
}

template <class Config>
DEVICE void load_wide(const MainloopArguments& mainloop, WideStorage<Config> storage, int warp) {
  if (warp == 3) return queue_tiles<Config>(mainloop, storage.queue(), storage.near_end());
  if (lane() != 0) return;
  if (warp == 0) stream_wide<Config, true>(mainloop, storage);
  if (warp == 1) stream_wide<Config, false>(mainloop, storage);
  if (warp == 2) load_wide_tiles(mainloop, storage);
}

// The first consumer warpgroup leads.
template <class Config, template <class, bool kLeads> class Consumer, class Arguments>
DEVICE void run_wide_roles(const Arguments& args) {
  sm90::run_roles<Config, WideStorage<Config>>(
      args.mainloop, [&](auto storage, int warp) { load_wide(args.mainloop, storage, warp); },
      [&](auto storage, int warp) {
        if (warp < sm90::kGroupWarps) {
          Consumer<Config, true>(args, storage, warp).run();
        } else {
          Consumer<Config, false>(args, storage, warp).run();
        }
      });
}

}  // namespace attnjit::kernel::hopper
