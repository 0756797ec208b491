// The backward's terms of some queries in each slice. A warp brings them to shared memory.
#pragma once

#include "pair/factors.cuh"

namespace attnjit::kernel::pair {

// Whether its terms stay finite as factors.
DEVICE bool is_moderate(const RowTerms& row) {
  return fabsf(row.base) + fabsf(row.delta) < 0x1p90f;
}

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

  // Calls wait() before it writes. Returns the kind that all of the rows have.
  template <class Wait>
  DEVICE RowKind fill(const MainloopArguments& mainloop, const WorkItem& item, int first_query,
                      Forms forms, Wait wait) const {
    constexpr int kInFlight = kCount % (4 * kWarpSize) == 0   ? 4
                              : kCount % (2 * kWarpSize) == 0 ? 2
                                                              : 1;
    const Tile tile = item.tile(mainloop, 0);
    const char* const head = kernel::address(mainloop.terms, tile.sequence.batch, tile.head, 0);
    const long long stride = slice_stride(mainloop.pair, mainloop.terms);
    const int own = ptx::lane_read_afresh();  // the producer has no registers for hoisted addresses
    // Among the 32 rows from `first` on.
    const auto query = [&](u32 first) { return first_query + int(first % kQueries) + own; };
    const auto exists = [&](u32 first) {
      return (item.wanted() >> first / kQueries & 1) && uses(tile.sequence.queries, query(first));
    };
    bool all_usual = true;
    // A tile of keys knows which kind it needs, and its loaders have little time to spare.
    const bool may_be_flat = kHasFlatRows<Config> && (!Config::kKeyRows || item.is_flat);
    bool all_flat = may_be_flat;
    NO_UNROLL for (u32 first = 0; first < kCount; first += kInFlight * kWarpSize) {
      RowTerms terms[kInFlight] = {};
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        if (const u32 rows = first + i * kWarpSize; exists(rows))
          terms[i] =
              reinterpret_cast<const RowTerms*>(head + rows / kQueries * stride)[query(rows)];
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
        all_usual &= offset == 0 && is_moderate(terms[i]);
      }
      if (may_be_flat) {
        UNROLL for (int i = 0; i < kInFlight; ++i) {
          all_flat &= !exists(first + i * kWarpSize) |
                      (u32(is_moderate(terms[i])) & is_flat(terms[i], tile.sequence.keys.count));
        }
      }
    }
    if (__all_sync(kAllLanes, all_usual)) return RowKind::usual;
    return __all_sync(kAllLanes, all_flat) ? RowKind::flat : RowKind::other;
  }
};

}  // namespace attnjit::kernel::pair
