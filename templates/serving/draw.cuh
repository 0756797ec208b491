// A block draws its work items from the plan's queues. The producer's first warp does so in three
// steps, between which it goes on with its copies, so that it seldom waits for memory.
#pragma once

#include "ptx/dependent_launch.cuh"
#include "serving/storage.cuh"

namespace attnjit::kernel::serving {

class Draw {
 public:
  DEVICE explicit Draw(const ServingArguments& args) : args_(args) {}

  // Waits for the plan, and draws the first item. Before that, the other steps do nothing.
  DEVICE void start(int warp) {
    ptx::follow_previous_kernel();
    draws_ = warp == 0;
    visit_ = blockIdx.x < args_.plan->prompt_blocks ? 0 : 1;
    take_ticket();
    fetch_item();
  }

  DEVICE void take_ticket() {
    if (draws_ && lane() == 0) ticket_ = atomicAdd(&queue().ticket, 1u);
  }

  // Each lane loads one word of the item.
  DEVICE void fetch_item() {
    if (!draws_) return;
    u32 ticket = __shfl_sync(kAllLanes, ticket_, 0);
    if (ticket >= queue().work_items && visit_ < 2) {
      visit_ = 3 - visit_;
      if (queue().work_items > 0) take_ticket();
      ticket = __shfl_sync(kAllLanes, ticket_, 0);
    }
    const bool exists = ticket < queue().work_items;
    const u32 tile = divide(ticket, args_.key_heads);
    const u32 own = ptx::lane_read_afresh();
    const int beyond = int(own) - int(sizeof(PlannedTile) / 4);
    word_ = beyond == 0 && exists ? ticket - tile * args_.key_heads.value : exists;
    if (beyond == 2) word_ = args_.plan->has_splits;
    if (beyond < 0 && exists)
      word_ = reinterpret_cast<const u32*>(args_.tiles + queue().first_tile + tile)[own];
  }

  // For all the producer's warps, which thereby also say that they have done with the item before.
  template <class Ring>
  DEVICE void publish(Ring items) const {
    if (draws_) {
      items.wait_until_empty();
      const u32 byte = ptx::lane_read_afresh() * 4;
      if (byte < kQueuedTileBytes) ptx::store_shared(items.tile().address + byte, word_);
    }
    items.hand_over_if(true);
  }

  // Each block's draws have returned by now, so none can follow the clearing.
  DEVICE void finish() const {
    ServingPlan& plan = *args_.plan;
    if (threadIdx.x == 0 && atomicAdd(&plan.finished_blocks, 1u) == gridDim.x - 1)
      plan.of_prompts.ticket = plan.of_decodes.ticket = plan.finished_blocks = 0;
  }

 private:
  DEVICE TileQueue& queue() const {
    return visit_ % 2 == 0 ? args_.plan->of_prompts : args_.plan->of_decodes;
  }

  const ServingArguments& args_;
  bool draws_ = false;
  u32 visit_ = 0;  // odd at the decodes, and two or more at the block's second queue
  u32 ticket_ = 0;
  u32 word_ = 0;
};

}  // namespace attnjit::kernel::serving
