// Fences. One warp runs at a time and its stores are seen at once, so fences matter only to the
// checks on asynchronous reads of shared memory and on other blocks' use of an mbarrier.

#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {
namespace {

Outcome do_nothing(Warp& /*warp*/, LaneMask /*lanes*/) { return Outcome::next; }

Action proxy_fence(Decoder& decoder) {
  decoder.require({"async"});
  decoder.demand_target(90, false);
  const std::string_view space = decoder.take_any({"global", "shared::cta", "shared::cluster"});
  if (space == "global") return do_nothing;
  return [covers_cluster = space != "shared::cta"](Warp& warp, LaneMask /*lanes*/) {
    warp.block.shared.fence(warp.index);
    if (covers_cluster) {
      for (Block* const block : warp.block.cluster.blocks)
        block->shared.fence_remote_stores(warp.block.rank);
    }
    return Outcome::next;
  };
}

Outcome release_to_cluster(Warp& warp, LaneMask /*lanes*/) {
  warp.block.release_memory_barriers();
  return Outcome::next;
}

Action fence(Decoder& decoder) {
  if (decoder.take("proxy")) return proxy_fence(decoder);
  if (decoder.take("mbarrier_init")) {
    decoder.require({"release"});
    decoder.demand(decoder.has("cluster"));
  } else {
    decoder.take_any({"acq_rel", "sc"});
  }
  const bool stays_in_block = decoder.has("cta");
  decoder.demand(decoder.take_scope());
  return stays_in_block ? do_nothing : release_to_cluster;
}

Action older_fence(Decoder& decoder) {
  if (decoder.take("cta")) return do_nothing;
  decoder.demand(!decoder.take_any({"gl", "sys"}).empty());
  return release_to_cluster;
}

// The kernel before has always ended.
Action grid_dependence(Decoder& decoder) {
  decoder.demand(!decoder.take_any({"launch_dependents", "wait"}).empty());
  decoder.demand_target(90, false);
  return do_nothing;
}

}  // namespace

const InstructionSet& fence_instructions() {
  static const InstructionSet set{
      {"fence", fence}, {"membar", older_fence}, {"griddepcontrol", grid_dependence}};
  return set;
}

}  // namespace attnjit::emulator
