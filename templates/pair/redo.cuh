// For kernels that learn only from a tile's results or terms whether the short cut was safe. A
// block tries it on all its work items, and then redoes in full those for which any thread reported
// failure.
//
// The slices of a tile share their arithmetic. So where some have all their keys masked, the block
// goes through its items twice: for the usual slices, and then for those, which it takes for flat.
#pragma once

#include "pair/consumer.cuh"
#include "pair/masked_slices.cuh"
#include "pair/producer.cuh"
#include "sm90/ping_pong.cuh"

namespace attnjit::kernel::pair {

enum class Role { producer, consumer };

// Every warp of the block must make one and call `run`.
template <class Config, Role kRole>
class Attempts {
  static constexpr int kConsumers = Storage<Config>::kWarps * kWarpSize;
  static constexpr int kThreads = kConsumers + sm90::kGroupThreads;

 public:
  DEVICE Attempts(const MainloopArguments& mainloop, Storage<Config> storage, int warp)
      : mainloop_(mainloop), storage_(storage), warp_(warp) {}

  // attempt(item) takes the short cut, and returns whether that succeeded.
  template <class Attempt, class Redo>
  DEVICE void run(Attempt attempt, Redo redo) const {
    const PairGrid& grid = mainloop_.pair;
    const bool tries = Config::kShortCut && grid.allows_short_cut;
    if (tries) {
      if constexpr (kHasFlatRows<Config>) {
        NO_UNROLL for (u32 first = 0; index_of(first) < grid.work_items; first += kListedItems) {
          attempt_listed(first, attempt);
          meet();
        }
      } else {
        for_each_work_item<Config>(grid, [&](const WorkItem& item, u32 number) {
          if (!attempt(item)) ptx::store_shared(storage_.redo_flag(number), 1);
        });
        meet();
      }
      if (!is_set(storage_.redo_flag(lane()))) return;
    }
    for_each_work_item<Config>(grid, [&](const WorkItem& item, u32 number) {
      if (!tries || is_set(storage_.redo_flag(number))) redo(item);
    });
  }

 private:
  DEVICE static u32 index_of(u32 number) { return blockIdx.x + number * gridDim.x; }
  DEVICE static bool is_set(u32 flag) { return __any_sync(kAllLanes, ptx::load_shared(flag) != 0); }

  // Every flag is written, and the list is read.
  DEVICE static void meet() {
    __syncwarp();
    ptx::named_barrier_sync(sm90::group_barrier(0), kThreads);
  }

  // The shuffle tells the compiler that all lanes agree.
  DEVICE u32 masked_slices(u32 number) const {
    return __shfl_sync(kAllLanes, ptx::load_shared(storage_.masked_slices(number)), 0);
  }

  // The producers load the first item in any case, so they need not wait for the list before that.
  template <class Attempt>
  DEVICE void attempt_listed(u32 first, Attempt attempt) const {
    if constexpr (kRole == Role::consumer) {
      list_masked_slices(mainloop_, storage_, warp_, first);
      // The list is written: for the producers, and for the other consumers.
      ptx::named_barrier_arrive(sm90::group_barrier(1), kThreads);
      ptx::named_barrier_sync(sm90::group_barrier(2), kConsumers);
    }
    // Only the forward's consumers have other code for flat rows.
    constexpr int kCopies = kRole == Role::consumer && !Config::kScoreGradient ? 2 : 1;
    _Pragma("unroll kCopies") for (int is_flat = 0; is_flat < 2; ++is_flat) {
      static_assert(kListedItems == 2 * kWarpSize);
      if (is_flat && !is_set(storage_.masked_slices(lane())) &&
          !is_set(storage_.masked_slices(lane() + kWarpSize)))
        break;
      NO_UNROLL for (u32 number = first;
                     number < first + kListedItems && index_of(number) < mainloop_.pair.work_items;
                     ++number) {
        const bool is_first = number == first && !is_flat;
        const bool lacks_list = kRole == Role::producer && is_first;
        const u32 masked = lacks_list ? 0 : masked_slices(number);
        WorkItem item = work_item_at<Config>(mainloop_.pair, index_of(number));
        item.is_flat = is_flat;
        item.left_out = is_flat ? ~masked : masked;
        if (item.wanted() == 0 && !is_first) continue;
        bool is_right = attempt(item);
        if (lacks_list) {
          __syncwarp();
          ptx::named_barrier_sync(sm90::group_barrier(1), kThreads);
          is_right |= masked_slices(number) == item.wanted();  // the consumers skipped it
        }
        if (!is_right) ptx::store_shared(storage_.redo_flag(number), 1);
      }
    }
  }

  const MainloopArguments& mainloop_;
  Storage<Config> storage_;
  int warp_;
};

// try_short_cut(consumer, item) returns whether it succeeded. `Full` is the work that redoes a
// tile.
template <class Config, class Full, class Arguments, class Try>
DEVICE void run_with_redo(const Arguments& args, int columns, Try try_short_cut) {
  const MainloopArguments& mainloop = args.mainloop;
  const auto produce = [&](Storage<Config> storage, int warp) {
    with_loader(mainloop, storage, warp, [&](auto loader) {
      Attempts<Config, Role::producer>(mainloop, storage, warp)
          .run(
              [&](const WorkItem& item) {
                return loader.load_item(item, 0, columns, {false, Config::kShortCut});
              },
              [&](const WorkItem& item) {
                loader.load_item(item, 0, columns, {true, false});
              });
    });
  };
  const auto consume = [&](Storage<Config> storage, int warp) {
    Consumer<Config> consumer(storage, warp);
    Attempts<Config, Role::consumer>(mainloop, storage, warp)
        .run(
            [&](const WorkItem& item) {
              if constexpr (Config::kShortCut) {
                return try_short_cut(consumer, item);
              } else {
                return false;
              }
            },
            [&](const WorkItem& item) {
              consumer.template process_tile<Full>(args, item, columns);
            });
  };
  sm90::run_roles<Config, Storage<Config>>(mainloop, produce, consume);
}

}  // namespace attnjit::kernel::pair
