// The barrier of a cluster, and the addresses of its blocks' shared memory.

#include <algorithm>
#include <utility>

#include "tools/emulator/fault.hpp"
#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {
namespace {

Action arrive_in_cluster(Decoder& decoder) {
  return [releases = decoder.take_any({"release", "relaxed"}) != "relaxed"](Warp& warp,
                                                                            LaneMask lanes) {
    if ((lanes & (warp.arrived_in_cluster | warp.passed_by_cluster)) != 0) {
      throw Fault(CUDA_ERROR_LAUNCH_FAILED, "a thread arrives twice with no wait between");
    }
    if (releases) warp.block.release_memory_barriers();
    warp.arrived_in_cluster |= lanes;
    return Outcome::yield;
  };
}

// Threads that have exited count as having arrived.
void try_to_complete(Cluster& cluster) {
  const auto is_missing = [](const Warp* warp) {
    return (warp->live & ~warp->arrived_in_cluster) != 0;
  };
  if (std::any_of(cluster.warps.begin(), cluster.warps.end(), is_missing)) return;
  for (Warp* const warp : cluster.warps)
    warp->passed_by_cluster = std::exchange(warp->arrived_in_cluster, 0);
  for (Block* const block : cluster.blocks) {
    for (auto& [address, barrier] : block->memory_barriers) barrier.publish();
  }
  cluster.has_synchronised = true;
}

Action wait_for_cluster(Decoder& decoder) {
  decoder.require({"wait"});
  decoder.take("acquire");
  return [](Warp& warp, LaneMask lanes) {
    if ((lanes & ~(warp.arrived_in_cluster | warp.passed_by_cluster)) != 0) {
      throw Fault(CUDA_ERROR_LAUNCH_FAILED, "a thread waits without having arrived");
    }
    try_to_complete(warp.block.cluster);
    if ((lanes & ~warp.passed_by_cluster) != 0) return Outcome::stall;
    warp.passed_by_cluster &= ~lanes;
    return Outcome::yield;
  };
}

Action cluster_barrier(Decoder& decoder) {
  decoder.require({"cluster"});
  decoder.demand_target(90, false);
  Action action = decoder.take("arrive") ? arrive_in_cluster(decoder) : wait_for_cluster(decoder);
  return decoder.take("aligned") ? whole_warp(std::move(action)) : action;
}

Action map_address(Decoder& decoder) {
  decoder.demand_target(90, false);
  const bool is_generic = !decoder.take("shared::cluster");
  decoder.demand(decoder.take("u64") || (!is_generic && decoder.take("u32")));
  return [window = is_generic ? window_of(Space::cluster) : 0, result = decoder.scalar(0),
          address = decoder.scalar(1), rank = decoder.scalar(2)](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      warp.registers[result][lane] =
          window + warp.block.address_in(warp.registers[rank][lane], warp.registers[address][lane]);
    });
    return Outcome::next;
  };
}

}  // namespace

const InstructionSet& cluster_instructions() {
  static const InstructionSet set{{"barrier", cluster_barrier}, {"mapa", map_address}};
  return set;
}

}  // namespace attnjit::emulator
