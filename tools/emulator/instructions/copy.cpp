// cp.async, a thread's own copies to shared memory. The destination turns to NaN at once, and the
// bytes land only when they are waited for.

#include <cstring>
#include <utility>

#include "tools/emulator/fault.hpp"
#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {
namespace {

// Operands: destination, source, bytes, and how many of those are read and not zeros.
Action start(Decoder& decoder) {
  const bool caches_in_l1 = decoder.take_any({"ca", "cg"}) == "ca";
  decoder.require({"shared", "global"});
  decoder.take("L2::128B");
  const auto bytes = static_cast<std::size_t>(decoder.operand(2).number);
  decoder.demand(bytes == 16 || (caches_in_l1 && (bytes == 4 || bytes == 8)));
  return [bytes, &to = decoder.operand(0), &from = decoder.operand(1), count = decoder.scalar(3)](
             Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const auto read = static_cast<std::uint32_t>(warp.registers[count][lane]);
      const std::uint64_t source = warp.address(from, lane);
      if (read > bytes || (read > 0 && source % bytes != 0)) {
        throw Fault(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned copy of {} of {} bytes at {:#x}",
                    read, bytes, source);
      }
      // wgmma needs no fence to see these bytes, so they do not count as a store.
      PendingCopy copy{warp.access(Space::shared, lane, warp.address(to, lane), bytes, false),
                       bytes};
      if (read > 0) std::memcpy(copy.data.data(), warp.block.global.at(source, read), read);
      std::memset(copy.destination, 0xff, bytes);
      warp.copy_groups.back().push_back(copy);
    });
    return Outcome::next;
  };
}

Action commit_copies() {
  return [](Warp& warp, LaneMask /*lanes*/) {
    warp.copy_groups.emplace_back();
    return Outcome::next;
  };
}

void land(const std::vector<PendingCopy>& copies) {
  for (const PendingCopy& copy : copies)
    std::memcpy(copy.destination, copy.data.data(), copy.bytes);
}

Action wait_for_copies(std::size_t pending) {
  return [pending](Warp& warp, LaneMask /*lanes*/) {
    for (; warp.copy_groups.size() > pending + 1; warp.copy_groups.pop_front()) {
      land(warp.copy_groups.front());
    }
    return Outcome::next;
  };
}

// The warp's copies so far pass to the barrier. Only those since its last commit do, so that no
// kernel can lean on this for a group that it also waits for.
Action report_copies(Decoder& decoder) {
  decoder.require({"arrive", "shared::cta", "b64"});
  return [&place = decoder.operand(0)](Warp& warp, LaneMask lanes) {
    MemoryBarrier& barrier =
        warp.block.memory_barrier(warp.address(place, std::countr_zero(lanes)));
    barrier.add_copy(0, [copies = std::exchange(warp.copy_groups.back(), {})] { land(copies); });
    return Outcome::yield;
  };
}

// Hardware counts groups for each thread. The emulator counts them for the warp, so all its lanes
// must commit and wait together.
Action copy(Decoder& decoder) {
  decoder.require({"async"});
  decoder.demand_target(80, false);
  if (decoder.take("commit_group")) return whole_warp(commit_copies());
  if (decoder.take("wait_group")) return whole_warp(wait_for_copies(decoder.operand(0).number));
  if (decoder.take("mbarrier")) return whole_warp(report_copies(decoder));
  return start(decoder);
}

}  // namespace

const InstructionSet& copy_instructions() {
  static const InstructionSet set{{"cp", copy}};
  return set;
}

}  // namespace attnjit::emulator
