// The state that instructions act on.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "tools/emulator/barriers.hpp"
#include "tools/emulator/memory/bulk_stores.hpp"
#include "tools/emulator/memory/global_memory.hpp"
#include "tools/emulator/memory/shared_memory.hpp"
#include "tools/emulator/parser/ptx.hpp"
#include "tools/emulator/watchdog.hpp"

namespace attnjit::emulator {

using LaneMask = std::uint32_t;
using Lanes = std::array<std::uint64_t, kWarpSize>;

template <class Action>
void for_each_lane(LaneMask lanes, Action action) {
  for (; lanes != 0; lanes &= lanes - 1) action(std::countr_zero(lanes));
}

struct Block;
struct Warp;

struct Cluster {
  std::vector<Block*> blocks;  // by rank
  std::vector<Warp*> warps;
  bool has_synchronised = false;  // until then, no block can know that the others have started
};

// A block's own shared memory has the same addresses in the cluster's space. In those of another
// block, the bits from this one up hold its rank plus one.
inline constexpr int kRankShift = 24;

constexpr std::uint32_t address_in_owner(std::uint32_t address) {
  return address % (1U << kRankShift);
}

struct Block {
  Block(const GlobalMemory& memory, Watchdog& launch_watchdog, Cluster& owner,
        std::vector<std::byte> launch_parameters, std::size_t shared_end)
      : global(memory),
        watchdog(launch_watchdog),
        cluster(owner),
        rank(owner.blocks.size()),
        parameters(std::move(launch_parameters)),
        shared(shared_end) {}

  const GlobalMemory& global;
  Watchdog& watchdog;
  Cluster& cluster;
  unsigned rank;
  bool has_ended = false;
  std::vector<std::byte> parameters;
  SharedMemory shared;
  std::array<NamedBarrier, 16> named_barriers;
  std::map<std::uint64_t, MemoryBarrier> memory_barriers;
  unsigned threads = 0;
  int spare_registers = 0;  // summed over warps, for setmaxnreg

  // Throws Fault if none was initialised there.
  MemoryBarrier& memory_barrier(std::uint64_t address);
  void release_memory_barriers();

  // These work with addresses in the cluster's space. They throw Fault for a rank that it lacks,
  // and the last two for a block or barrier that may not exist at this time.
  [[nodiscard]] std::uint32_t address_in(std::uint32_t other_rank, std::uint32_t address) const;
  Block& owner_of(std::uint32_t address);
  MemoryBarrier& memory_barrier_in_cluster(std::uint32_t address);
};

enum class Space { generic, global, shared, cluster, local, param };

// Where a space appears among generic addresses: far from any host address.
constexpr std::uint64_t window_of(Space space) {
  if (space == Space::cluster) return window_of(Space::shared);
  return space <= Space::global ? 0 : static_cast<std::uint64_t>(space) << 60;
}

struct PendingCopy {
  std::byte* destination;
  std::size_t bytes;
  std::array<std::byte, 16> data{};
};

struct Warp {
  Warp(Block& owner, int warp_index) : block(owner), index(warp_index) {}

  Block& block;
  int index;
  LaneMask live = 0;
  std::vector<Lanes> registers;
  std::array<std::vector<std::byte>, kWarpSize> local;
  std::array<bool, kWarpSize> carries{};
  std::optional<std::uint64_t> barrier_generation;  // set while it waits at a named barrier
  // From their arrival at the cluster's barrier to the end of their wait, lanes are in one of
  // these.
  LaneMask arrived_in_cluster = 0;
  LaneMask passed_by_cluster = 0;
  int register_allowance = 0;

  // Products run when they are waited for. The last group is the one not yet committed.
  std::deque<std::vector<std::function<void()>>> product_groups{1};
  std::deque<std::vector<PendingCopy>> copy_groups{1};  // likewise
  std::array<BulkStores, kWarpSize> bulk_stores;

  // Throws Fault for an access that is out of bounds or not aligned to its size.
  std::byte* access(Space space, int lane, std::uint64_t address, std::size_t bytes, bool store);

  [[nodiscard]] std::uint64_t address(const Operand& operand, int lane) const;
};

enum class Outcome {
  next,   // the lanes go on to the next instruction
  yield,  // likewise, but other warps run first, so that a race shows
  rest,   // likewise, for long enough that others can act on a signal that came too early
  spin,   // likewise, but they polled in vain, so the warp's other lanes run first too
  stall,  // nothing happened; the lanes try again later
  jump,   // to the first operand
  exit,
};

// Runs an instruction for the lanes that are at it and pass its guard.
using Action = std::function<Outcome(Warp&, LaneMask)>;

}  // namespace attnjit::emulator
