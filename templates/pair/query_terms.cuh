// The backward's terms of some queries in each slice. A warp brings them to shared memory.
#pragma once

#include "pair/factors.cuh"

namespace attnjit::kernel::pair {

template <class Config, int kQueries>
struct QueryTerms {
  static constexpr int kCount = Config::kSlices * kQueries;
  using Factors = FactorRows<Config::kSlices, Config::kShortCut ? kQueries : 0>;
  static constexpr ExtrasLayout kLayout = extras_layout(kCount, false, Config::kShortCut);

  u32 address;

  DEVICE Factors factors() const { return {{address}}; }

  DEVICE u32 at(int slice, int query) const {
    return address + kLayout.floats + (slice * kQueries + query) * sizeof(RowTerms);
  }

  // Calls wait() before it writes. Returns whether all of the terms suit the short cut.
  template <class Wait>
  DEVICE bool fill(const MainloopArguments& mainloop, const WorkItem& item, int first_query,
                   Forms forms, Wait wait) const {
    constexpr int kInFlight = kCount % (4 * kWarpSize) == 0   ? 4
                              : kCount % (2 * kWarpSize) == 0 ? 2
                                                              : 1;
    const Tile tile = item.tile(mainloop, 0);
    const char* const head = kernel::address(mainloop.terms, tile.sequence.batch, tile.head, 0);
    const long long stride = slice_stride(mainloop.pair, mainloop.terms);
    const int own = ptx::lane_read_afresh();  // the producer has no registers for hoisted addresses
    bool all_suit = true;
    NO_UNROLL for (u32 first = 0; first < kCount; first += kInFlight * kWarpSize) {
      RowTerms terms[kInFlight] = {};
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        const int slice = (first + i * kWarpSize) / kQueries;
        const int query = first_query + (first + i * kWarpSize) % kQueries + own;
        if (slice < item.slices && uses(tile.sequence.queries, query))
          terms[i] = reinterpret_cast<const RowTerms*>(head + slice * stride)[query];
      }
      if (first == 0) wait();
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        const auto [base, delta, offset, spare] = terms[i];
        const u32 row = first + i * kWarpSize + own;
        if (forms.floats) {
          ptx::store_shared(at(0, row), {__float_as_uint(base), __float_as_uint(delta),
                                         __float_as_uint(offset), 0});
        }
        if (forms.factors) factors().write_query(row, base * mainloop.pair.product_per_log2, delta);
        all_suit &= offset == 0 && fabsf(base) + fabsf(delta) < 0x1p90f;
      }
    }
    return __all_sync(kAllLanes, all_suit);
  }
};

}  // namespace attnjit::kernel::pair
