#include "tools/emulator/machine.hpp"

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

void check_rank(const Cluster& cluster, std::uint32_t rank) {
  if (rank < cluster.blocks.size()) return;
  throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "there is no rank {} in a cluster of {}", rank,
              cluster.blocks.size());
}

std::byte* within_cluster(Block& user, int warp, std::uint32_t address, std::size_t bytes,
                          bool store) {
  Block& owner = user.owner_of(address);
  address = address_in_owner(address);
  if (!store) return owner.shared.at(address, bytes);
  return &owner == &user ? owner.shared.for_store(address, bytes, warp)
                         : owner.shared.for_remote_store(address, bytes, user.rank);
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

void Block::release_memory_barriers() {
  for (auto& [address, barrier] : memory_barriers) barrier.release();
}

std::uint32_t Block::address_in(std::uint32_t other_rank, std::uint32_t address) const {
  check_rank(cluster, other_rank);
  return address_in_owner(address) | (other_rank == rank ? 0 : (other_rank + 1) << kRankShift);
}

Block& Block::owner_of(std::uint32_t address) {
  if (address == address_in_owner(address)) return *this;
  const std::uint32_t other_rank = (address >> kRankShift) - 1;
  check_rank(cluster, other_rank);
  if (!cluster.has_synchronised) {
    throw Fault(
        CUDA_ERROR_LAUNCH_FAILED,
        "the block of rank {} may not have started: no barrier.cluster comes before this access",
        other_rank);
  }
  if (cluster.blocks[other_rank]->has_ended) {
    throw Fault(CUDA_ERROR_LAUNCH_FAILED,
                "an access to the shared memory of the block of rank {}, which has ended",
                other_rank);
  }
  return *cluster.blocks[other_rank];
}

MemoryBarrier& Block::memory_barrier_in_cluster(std::uint32_t address) {
  Block& owner = owner_of(address);
  MemoryBarrier& barrier = owner.memory_barrier(address_in_owner(address));
  if (&owner != this && !barrier.is_published()) {
    throw Fault(
        CUDA_ERROR_LAUNCH_FAILED,
        "the mbarrier in the block of rank {} may not be initialised yet: that takes a "
        "barrier.cluster after its init, with fence.mbarrier_init if the arrival is relaxed",
        owner.rank);
  }
  return barrier;
}

std::uint64_t Warp::address(const Operand& operand, int lane) const {
  return registers[operand.registers.front()][lane] + operand.number;
}

std::byte* Warp::access(Space space, int lane, std::uint64_t address, std::size_t bytes,
                        bool store) {
  if (space == Space::generic) {
    space = Space::global;
    for (const Space other : {Space::cluster, Space::local, Space::param}) {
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
    case Space::cluster:
      return within_cluster(block, index, address, bytes, store);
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
