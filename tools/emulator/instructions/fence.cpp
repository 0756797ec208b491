// Fences. One warp runs at a time and its stores are seen at once, so only the fence between
// ordinary and asynchronous accesses to shared memory has anything to do.

#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {
namespace {

Outcome do_nothing(Warp& /*warp*/, LaneMask /*lanes*/) { return Outcome::next; }

Action proxy_fence(Decoder& decoder) {
  decoder.require({"async"});
  decoder.demand_target(90, false);
  if (decoder.take_any({"global", "shared::cta", "shared::cluster"}) == "global") return do_nothing;
  return [](Warp& warp, LaneMask /*lanes*/) {
    warp.block.shared.fence(warp.index);
    return Outcome::next;
  };
}

Action fence(Decoder& decoder) {
  if (decoder.take("proxy")) return proxy_fence(decoder);
  decoder.take_any({"acq_rel", "sc"});
  decoder.demand(decoder.take_scope());
  return do_nothing;
}

Action older_fence(Decoder& decoder) {
  decoder.demand(!decoder.take_any({"cta", "gl", "sys"}).empty());
  return do_nothing;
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
