#include "tools/emulator/machine.hpp"

#include <algorithm>

#include "tools/emulator/fault.hpp"

namespace attnjit::emulator {
namespace {

std::byte* within(std::vector<std::byte>& space, const char* name, std::uint64_t address,
                  std::size_t bytes) {
  if (address > space.size() || bytes > space.size() - address) {
    throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS,
                "out-of-bounds access to {} bytes of {}, at offset {} of {}", bytes, name, address,
                space.size());
  }
  return space.data() + address;
}

}  // namespace

MemoryBarrier& Block::memory_barrier(std::uint64_t address) {
  const auto found = memory_barriers.find(static_cast<std::uint32_t>(address));
  if (found == memory_barriers.end()) {
    throw Fault(CUDA_ERROR_LAUNCH_FAILED,
                "no mbarrier was initialised at offset {} of shared memory",
                static_cast<std::int32_t>(address - kSharedStart));
  }
  return found->second;
}

void Block::receive(std::uint32_t destination, std::vector<std::byte> data, std::uint32_t barrier) {
  std::byte* const target = shared.at(destination, data.size());
  std::fill_n(target, data.size(), std::byte{0xff});
  const std::int64_t bytes = std::ssize(data);
  memory_barrier(barrier).add_copy(
      bytes, [target, data = std::move(data)] { std::copy(data.begin(), data.end(), target); });
}

std::uint64_t Warp::address(const Operand& operand, int lane) const {
  return registers[operand.registers.front()][lane] + operand.number;
}

std::byte* Warp::access(Space space, int lane, std::uint64_t address, std::size_t bytes,
                        bool store) {
  if (space == Space::generic) {
    space = Space::global;
    for (const Space other : {Space::shared, Space::local, Space::param}) {
      if (address >> 32 == window_of(other) >> 32) space = other;
    }
  }
  if (space != Space::global) address = static_cast<std::uint32_t>(address);
  if (address % bytes != 0) {
    throw Fault(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned access to {} bytes at {:#x}", bytes,
                address);
  }
  switch (space) {
    case Space::shared:
      return store ? block.shared.for_store(address, bytes, index)
                   : block.shared.at(address, bytes);
    case Space::local:
      return within(local[lane], "local memory", address, bytes);
    case Space::param:
      if (store) throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a store to a kernel's parameters");
      return within(block.parameters, "the parameters", address, bytes);
    default:
      return block.global.at(address, bytes);
  }
}

}  // namespace attnjit::emulator
