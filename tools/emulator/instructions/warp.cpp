// Control flow, and exchanges between a warp's lanes.

#include "tools/emulator/fault.hpp"
#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {
namespace {

template <Outcome kOutcome>
Action transfer(Decoder& decoder) {
  decoder.take("uni");
  return [](Warp& /*warp*/, LaneMask /*lanes*/) { return kOutcome; };
}

Action trap(Decoder& /*decoder*/) {
  return [](Warp& /*warp*/, LaneMask /*lanes*/) -> Outcome {
    throw Fault(CUDA_ERROR_LAUNCH_FAILED, "the kernel trapped");
  };
}

// It may sleep for no time at all, so no kernel can depend on how long.
Action nanosleep(Decoder& decoder) {
  decoder.require({"u32"});
  decoder.demand_target(70, false);
  return [](Warp& /*warp*/, LaneMask /*lanes*/) { return Outcome::next; };
}

Action shuffle(Decoder& decoder) {
  const std::string_view mode = decoder.take_any({"bfly", "idx"});
  decoder.demand(!mode.empty());
  decoder.require({"b32"});
  return with_members(decoder, [butterfly = mode == "bfly", &results = decoder.operand(0).registers,
                                source = decoder.scalar(1), selector = decoder.scalar(2),
                                bounds = decoder.scalar(3)](Warp& warp, LaneMask lanes) {
    const Lanes values = warp.registers[source];
    for_each_lane(lanes, [&](int lane) {
      const auto chosen = static_cast<int>(warp.registers[selector][lane] % 32);
      const auto segment = static_cast<int>((warp.registers[bounds][lane] >> 8) % 32);
      const auto clamp = static_cast<int>(warp.registers[bounds][lane] % 32);
      const int wanted = butterfly ? lane ^ chosen : (lane & segment) | (chosen & ~segment);
      const bool in_range = wanted <= ((lane & segment) | (clamp & ~segment));
      const int from = in_range ? wanted : lane;
      if ((lanes >> from & 1) == 0) {
        throw Fault(CUDA_ERROR_LAUNCH_FAILED, "a shuffle reads lane {}, which takes no part", from);
      }
      warp.registers[results.at(0)][lane] = values[from];
      if (results.size() > 1) warp.registers[results[1]][lane] = in_range ? 1 : 0;
    });
    return Outcome::next;
  });
}

Action vote(Decoder& decoder) {
  const std::string_view mode = decoder.take_any({"all", "any", "ballot"});
  decoder.demand(!mode.empty());
  decoder.require({mode == "ballot" ? "b32" : "pred"});
  return with_members(decoder, [mode, result = decoder.scalar(0), source = decoder.scalar(1)](
                                   Warp& warp, LaneMask lanes) {
    LaneMask ballot = 0;
    for_each_lane(lanes, [&](int lane) { ballot |= (warp.registers[source][lane] & 1) << lane; });
    const bool carried = mode == "all" ? ballot == lanes : ballot != 0;
    const LaneMask answer = mode == "ballot" ? ballot : carried ? 1 : 0;
    for_each_lane(lanes, [&](int lane) { warp.registers[result][lane] = answer; });
    return Outcome::next;
  });
}

// Warps trade registers through a pool, so asking for more than others give up is a deadlock.
Action set_register_allowance(Decoder& decoder) {
  decoder.demand_target(90, true);
  const bool grow = decoder.take_any({"inc", "dec"}) == "inc";
  decoder.require({"sync", "aligned", "u32"});
  const auto wanted = static_cast<int>(decoder.operand(0).number);
  decoder.demand(wanted >= 24 && wanted <= 256 && wanted % 8 == 0);
  return whole_warp([=](Warp& warp, LaneMask /*lanes*/) {
    const int gain = wanted - warp.register_allowance;
    if (grow ? gain < 0 : gain > 0) {
      throw Fault(CUDA_ERROR_LAUNCH_FAILED, "setmaxnreg goes the wrong way, from {} to {}",
                  warp.register_allowance, wanted);
    }
    if (gain > warp.block.spare_registers) return Outcome::stall;
    warp.block.spare_registers -= gain;
    warp.register_allowance = wanted;
    return Outcome::next;
  });
}

}  // namespace

const InstructionSet& warp_instructions() {
  static const InstructionSet set{
      {"bra", transfer<Outcome::jump>},
      {"ret", transfer<Outcome::exit>},
      {"exit", transfer<Outcome::exit>},
      {"trap", trap},
      {"nanosleep", nanosleep},
      {"shfl", shuffle},
      {"vote", vote},
      {"setmaxnreg", set_register_allowance},
  };
  return set;
}

}  // namespace attnjit::emulator
