// Named barriers and mbarriers.

#include <cstring>

#include "tools/emulator/fault.hpp"
#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {
namespace {

Action named_barrier(Decoder& decoder) {
  if (decoder.take("warp"))
    return with_members(decoder, [](Warp&, LaneMask) { return Outcome::next; });
  const std::string_view mode = decoder.take_any({"sync", "arrive", "red"});
  decoder.demand(!mode.empty());
  decoder.take("cta");
  decoder.take("aligned");
  // A reduction's operands are its result, the barrier, and each thread's vote.
  const bool reduces = mode == "red";
  if (reduces) decoder.require({"or", "pred"});
  decoder.demand(!reduces || decoder.operand_count() == 3);
  const Register id = decoder.scalar(reduces ? 1 : 0);
  const Register last = decoder.scalar(decoder.operand_count() - 1);
  const bool has_count = !reduces && decoder.operand_count() > 1;
  return whole_warp(
      [=, waits = mode != "arrive", result = decoder.scalar(0)](Warp& warp, LaneMask lanes) {
        const auto read = [&](Register from) {
          return static_cast<std::uint32_t>(warp.registers[from][std::countr_zero(lanes)]);
        };
        if (read(id) >= warp.block.named_barriers.size()) {
          throw Fault(CUDA_ERROR_LAUNCH_FAILED, "there is no barrier {}", read(id));
        }
        NamedBarrier& barrier = warp.block.named_barriers[read(id)];
        if (!warp.barrier_generation) {
          const unsigned whole_block = (warp.block.threads + kWarpSize - 1) / kWarpSize * kWarpSize;
          bool vote = false;
          for_each_lane(reduces ? lanes : 0,
                        [&](int lane) { vote = vote || (warp.registers[last][lane] & 1) != 0; });
          warp.barrier_generation = barrier.arrive(has_count ? read(last) : whole_block, vote);
        }
        if (waits && !barrier.has_ended(*warp.barrier_generation)) return Outcome::stall;
        warp.barrier_generation.reset();
        for_each_lane(reduces ? lanes : 0,
                      [&](int lane) { warp.registers[result][lane] = barrier.had_vote() ? 1 : 0; });
        return Outcome::yield;
      });
}

Action initialise(Decoder& decoder) {
  return [&place = decoder.operand(0), count = decoder.scalar(1)](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const auto address = static_cast<std::uint32_t>(warp.address(place, lane));
      std::memset(warp.access(Space::shared, lane, address, 8, true), 0xff, 8);
      warp.block.memory_barriers.insert_or_assign(
          address, MemoryBarrier(static_cast<std::uint32_t>(warp.registers[count][lane])));
    });
    return Outcome::next;
  };
}

Action arrive(Decoder& decoder, Space space) {
  decoder.take_any({"release", "relaxed"});
  const auto bytes = decoder.take("expect_tx") ? std::optional(decoder.scalar(2)) : std::nullopt;
  decoder.demand(decoder.operand_count() == (bytes ? 3 : 2));
  return [&place = decoder.operand(1), bytes, space](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const std::uint32_t address = warp.address(place, lane);
      MemoryBarrier& barrier = space == Space::cluster
                                   ? warp.block.memory_barrier_in_cluster(address)
                                   : warp.block.memory_barrier(address);
      barrier.arrive(bytes ? static_cast<std::uint32_t>(warp.registers[*bytes][lane]) : 0);
    });
    return bytes ? Outcome::yield : Outcome::rest;
  };
}

// Hardware may suspend a thread in try_wait. Here it sleeps for as long as it would fail, which
// turns an endless spin into a deadlock that can be reported.
Action try_wait(Decoder& decoder) {
  const bool waits = !decoder.take("test_wait");
  if (waits) decoder.require({"try_wait"});
  decoder.require({"parity"});
  decoder.take_any({"acquire", "relaxed"});
  return [waits, result = decoder.scalar(0), &place = decoder.operand(1),
          parity = decoder.scalar(2)](Warp& warp, LaneMask lanes) {
    bool any = false;
    for_each_lane(lanes, [&](int lane) {
      const bool complete = warp.block.memory_barrier(warp.address(place, lane))
                                .test(warp.registers[parity][lane] & 1);
      warp.registers[result][lane] = complete ? 1 : 0;
      any = any || complete;
    });
    return any || !waits ? Outcome::next : Outcome::stall;
  };
}

Action memory_barrier(Decoder& decoder) {
  decoder.demand_target(90, false);
  decoder.require({"b64"});
  const Space space = decoder.take_space();
  const bool arrives = decoder.take("arrive");
  decoder.demand(space == Space::shared || (arrives && space == Space::cluster));
  if (decoder.take("init")) return initialise(decoder);
  decoder.take_any({"cta", "cluster"});
  return arrives ? arrive(decoder, space) : try_wait(decoder);
}

}  // namespace

const InstructionSet& barrier_instructions() {
  static const InstructionSet set{
      {"bar", named_barrier},
      {"barrier", named_barrier},
      {"mbarrier", memory_barrier},
  };
  return set;
}

}  // namespace attnjit::emulator
