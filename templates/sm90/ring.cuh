// A ring of tiles between one loading thread and the warps that read them. Each side keeps its
// own copy and moves it on at its own pace. A ring with no stages does nothing.
//
// A stage has two barriers. `full` completes when TMA and any writing warps have filled it; `empty`
// completes when every reading warp has released it, and keeps the next load from overwriting it
// earlier.
#pragma once

#include "abi/arguments.h"
#include "core/fragment.cuh"
#include "ptx/barrier.cuh"
#include "sm90/layout.h"

namespace attnjit::kernel::sm90 {

// A release can overtake a warp's own reads of shared memory, which wait long while products run.
// Unless a finished product depended on them, this must come between the two.
DEVICE void finish_reads() {
  ptx::fence_async_proxy();
  __syncwarp();
}

// A `Stage` is an address, at which TMA writes Stage::kBytes.
template <class Stage, RingLayout kLayout>
class Ring {
  static constexpr int kStages = kLayout.stages;
  static constexpr int kStageBytes = kLayout.stage_bytes;
  static constexpr int kTiles = kLayout.first_tile;
  static constexpr int kBarriers = kLayout.barriers;
  static_assert(Stage::kBytes <= kStageBytes);

 public:
  // `base` is the start of shared memory, and `index` picks one of the layout's equal rings.
  DEVICE explicit Ring(u32 base, int index = 0)
      : tiles_(base + kTiles + index * (kStages * kStageBytes)),
        barriers_(base + kBarriers + index * (kStages * kStageBarrierBytes)) {}

  DEVICE void initialise(int reading_warps, int writers = 1) const {
    UNROLL for (int stage = 0; stage < kStages; ++stage) {
      ptx::mbarrier_init(barriers_ + kStageBarrierBytes * stage, writers);
      ptx::mbarrier_init(barriers_ + kStageBarrierBytes * stage + kBarrierBytes, reading_warps);
    }
  }

  DEVICE u32 stage() const { return stage_; }
  DEVICE Stage tile() const { return {tiles_ + stage_ * kStageBytes}; }

  // For the loading thread.
  template <class... From>
  DEVICE void load(const From&... from) {
    if (kStages == 0) return;
    tile().load(expect(Stage::kBytes), from...);
    advance();
  }

  // Returns the barrier for copies of so many bytes, once the stage is free.
  DEVICE u32 expect(int bytes) const {
    wait_until_empty();
    ptx::mbarrier_arrive_expecting(full(), bytes);
    return full();
  }

  // For a loading warp, whose lanes share the copies.
  template <class Copy>
  DEVICE void load_together(Copy copy) {
    if (lane() == 0) expect(Stage::kBytes);
    __syncwarp();  // the stage is free, and its barrier expects the bytes
    copy(tile(), full());
    advance();
  }

  // For warps that write a stage themselves.
  DEVICE void wait_until_empty() const { ptx::mbarrier_wait(empty(), lap_ ^ 1); }

  DEVICE void publish() const {
    __syncwarp();  // every lane has written
    if (lane() == 0) ptx::mbarrier_arrive(full());
  }

  DEVICE void publish_alone() const { ptx::mbarrier_arrive(full()); }

  // The same for a warp that has started cp.async copies, which the stage also waits for.
  DEVICE void publish_copies() const {
    ptx::mbarrier_expect_copies(full());
    __syncwarp();
    ptx::mbarrier_arrive_if(lane() == 0, full());
  }

  // For one that is about to start TMA copies. Returns the barrier for those.
  DEVICE u32 publish_expecting(int bytes) const {
    if (lane() == 0) ptx::mbarrier_arrive_expecting(full(), bytes);
    __syncwarp();
    return full();
  }

  // A reader may instead grant each stage, even in the first lap, and can then load it for the
  // writers. The second form returns the barrier for that.
  DEVICE void grant() const { ptx::mbarrier_arrive(empty()); }

  DEVICE u32 grant_expecting(int bytes) const {
    ptx::mbarrier_arrive_expecting(empty(), bytes);
    return empty();
  }

  DEVICE void wait_until_granted() const { ptx::mbarrier_wait(empty(), lap_); }

  // These do not wait, so that a warp can ask long before it needs the stage.
  DEVICE bool is_granted() const { return ptx::mbarrier_test(empty(), lap_); }
  DEVICE bool is_full() const { return ptx::mbarrier_test(full(), lap_); }

  // For the reading warps.
  DEVICE void wait() const {
    if (kStages > 0) ptx::mbarrier_wait(full(), lap_);
  }

  DEVICE void release() {
    if (kStages > 0 && lane() == 0) ptx::mbarrier_arrive(empty());
    advance();
  }

  // For a reader that is one lane of its warp.
  DEVICE void release_alone() {
    ptx::mbarrier_arrive(empty());
    advance();
  }

  // With no branch, which would cut the arithmetic around it in two.
  DEVICE void release_if(bool condition, int own_lane = lane()) {
    ptx::mbarrier_arrive_if(condition && own_lane == 0, empty());
    advance_if(condition);
  }

  // Likewise for a writing warp, which also moves on.
  DEVICE void hand_over_if(bool condition, int own_lane = lane()) {
    __syncwarp();  // every lane has written
    ptx::mbarrier_arrive_if(condition && own_lane == 0, full());
    advance_if(condition);
  }

  DEVICE void advance() {
    const bool wraps = int(stage_) == kStages - 1;
    stage_ = wraps ? 0 : stage_ + 1;
    lap_ ^= wraps;
  }

  // A view of the stage after this one.
  DEVICE Ring next() const {
    Ring ahead = *this;
    ahead.advance();
    return ahead;
  }

  // Of the one before it, for a reader that still holds that.
  DEVICE Ring previous() const {
    Ring behind = *this;
    behind.stage_ = (stage_ == 0 ? kStages : stage_) - 1;
    behind.lap_ ^= stage_ == 0;
    return behind;
  }

 private:
  DEVICE void advance_if(bool condition) {
    const Ring ahead = next();
    stage_ = condition ? ahead.stage_ : stage_;
    lap_ = condition ? ahead.lap_ : lap_;
  }

  DEVICE u32 full() const { return barriers_ + kStageBarrierBytes * stage_; }
  DEVICE u32 empty() const { return full() + kBarrierBytes; }

  u32 tiles_;
  u32 barriers_;
  u32 stage_ = 0;
  u32 lap_ = 0;  // modulo two, which is all that a barrier's parity tells apart
};

}  // namespace attnjit::kernel::sm90
