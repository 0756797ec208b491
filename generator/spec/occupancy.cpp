#include "generator/spec/occupancy.hpp"

#include <algorithm>

namespace attnjit::generator {
namespace {

struct SharedMemory {
  int block;
  int multiprocessor;
  int reserved;  // for each block
};

SharedMemory shared_memory_of(Architecture architecture) {
  const int capability = architecture.capability;
  const auto less_reserve = [](int kib) { return SharedMemory{(kib - 1) << 10, kib << 10, 1024}; };
  if (capability >= 90 && capability < 120) return less_reserve(228);
  if (capability == 80 || capability == 87) return less_reserve(164);
  if (capability > 80) return less_reserve(100);
  if (capability == 75) return {64 << 10, 64 << 10, 0};
  return capability >= 70 ? SharedMemory{96 << 10, 96 << 10, 0}
                          : SharedMemory{48 << 10, 64 << 10, 0};
}

// Each quarter of a multiprocessor has 512 registers for each lane, and takes whole warps.
int registers_for(int warps) { return std::min(512 / ((warps + 3) / 4) / 8 * 8, kMostRegisters); }

}  // namespace

int most_shared_bytes(Architecture architecture) { return shared_memory_of(architecture).block; }

int blocks_that_fit(Architecture architecture, const BlockNeeds& needs) {
  constexpr int kMostWarps = 16;  // more would leave too few registers to schedule loads early
  const SharedMemory shared = shared_memory_of(architecture);
  const auto fit = [&](int blocks) {
    const int warps = blocks * needs.warps;
    return warps <= kMostWarps &&
           blocks * (needs.shared_bytes + shared.reserved) <= shared.multiprocessor &&
           registers_for(warps) >= std::min(needs.registers, kMostRegisters);
  };
  int blocks = 1;
  while (fit(blocks + 1)) ++blocks;
  return blocks;
}

void check_needs(Architecture architecture, const BlockNeeds& needs, Reasons& reasons) {
  reasons.add_if(needs.shared_bytes > most_shared_bytes(architecture),
                 "needs {} bytes of shared memory, and a block has {}", needs.shared_bytes,
                 most_shared_bytes(architecture));
  reasons.add_if(needs.registers > registers_for(needs.warps),
                 "needs at least {} registers, and a thread has {}", needs.registers,
                 registers_for(needs.warps));
}

bool has_room_for_epilogue_buffers(Architecture architecture, BlockNeeds needs) {
  const int blocks = blocks_that_fit(architecture, needs);
  needs.shared_bytes += needs.warps * kernel::kEpilogueBufferBytes;
  return needs.shared_bytes <= most_shared_bytes(architecture) &&
         blocks_that_fit(architecture, needs) == blocks;
}

}  // namespace attnjit::generator
