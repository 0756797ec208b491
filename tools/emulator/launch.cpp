#include "tools/emulator/launch.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <list>

#include "tools/emulator/fault.hpp"
#include "tools/emulator/instructions/decoder.hpp"
#include "tools/emulator/running_warp.hpp"

namespace attnjit::emulator {
namespace {

constexpr std::size_t kSharedBytesWithoutOptIn = std::size_t{48} * 1024;

std::uint64_t volume(const Extent& extent) {
  return std::uint64_t{extent[0]} * extent[1] * extent[2];
}

void check_limits(const Launch& launch) {
  const Extent& grid = launch.grid;
  if (volume(grid) == 0 || grid[0] >= 1U << 31 || grid[1] > 65535 || grid[2] > 65535) {
    throw Fault(CUDA_ERROR_INVALID_VALUE, "a grid cannot be {}", fmt::join(grid, " x "));
  }
  if (volume(launch.block) == 0 || volume(launch.block) > launch.kernel.function.most_threads) {
    throw Fault(CUDA_ERROR_INVALID_VALUE,
                "a block cannot be {}: the kernel takes {} threads at most",
                fmt::join(launch.block, " x "), launch.kernel.function.most_threads);
  }
  if (launch.dynamic_shared_bytes > launch.kernel.dynamic_shared_limit) {
    throw Fault(CUDA_ERROR_INVALID_VALUE,
                "{} bytes of dynamic shared memory exceed the kernel's {}",
                launch.dynamic_shared_bytes, launch.kernel.dynamic_shared_limit);
  }
}

std::vector<std::byte> parameters_of(const Launch& launch) {
  const Function& function = launch.kernel.function;
  std::vector<std::byte> bytes(function.parameter_bytes);
  for (std::size_t i = 0; i < function.parameters.size(); ++i) {
    std::memcpy(&bytes[function.parameters[i].offset], launch.arguments[i],
                function.parameters[i].bytes);
  }
  return bytes;
}

std::size_t shared_end(const Launch& launch) {
  const Function& function = launch.kernel.function;
  return launch.dynamic_shared_bytes > 0
             ? dynamic_shared_start(function) + launch.dynamic_shared_bytes
             : kSharedStart + function.static_shared_bytes;
}

class RunningBlock {
 public:
  RunningBlock(const Launch& launch, const GlobalMemory& memory, Watchdog& watchdog,
               std::uint64_t number)
      : number_(number), block_(memory, watchdog, parameters_of(launch), shared_end(launch)) {
    const Extent& grid = launch.grid;
    const Extent index{static_cast<unsigned>(number % grid[0]),
                       static_cast<unsigned>(number / grid[0] % grid[1]),
                       static_cast<unsigned>(number / grid[0] / grid[1])};
    block_.threads = volume(launch.block);
    for (int warp = 0; warp * kWarpSize < static_cast<int>(block_.threads); ++warp) {
      warps_.emplace_back(launch, index, block_, warp);
    }
  }

  // Gives each warp a slice, and returns whether any did anything.
  bool run_round() {
    bool progress = false;
    try {
      for (RunningWarp& warp : warps_) progress = warp.run_slice() || progress;
      if (finished()) {
        for (RunningWarp& warp : warps_) warp.finish_bulk_stores();
      }
    } catch (const Fault& fault) {
      throw Fault(fault.code(), "block {}, {}", number_, fault.what());
    }
    for (const auto& [address, barrier] : block_.memory_barriers) {
      if (barrier.has_copies() && finished()) {
        throw Fault(CUDA_ERROR_LAUNCH_FAILED, "block {} ends with a copy that nobody waited for",
                    number_);
      }
    }
    return progress;
  }

  [[nodiscard]] bool finished() const {
    return std::all_of(warps_.begin(), warps_.end(),
                       [](const auto& warp) { return warp.finished(); });
  }

  [[nodiscard]] std::string whereabouts() const {
    std::map<std::string, std::vector<int>> waiting;
    for (int warp = 0; warp < std::ssize(warps_); ++warp) {
      if (!warps_[warp].finished()) waiting[warps_[warp].whereabouts()].push_back(warp);
    }
    std::string text;
    for (const auto& [place, warps] : waiting) {
      text += fmt::format("\n  warp {}: {}", fmt::join(warps, ", "), place);
    }
    return fmt::format("block {}:{}", number_, text);
  }

 private:
  std::uint64_t number_;
  Block block_;
  std::deque<RunningWarp> warps_;
};

std::string whereabouts_of(const std::list<RunningBlock>& blocks) {
  std::string text;
  for (const RunningBlock& block : blocks) text += "\n" + block.whereabouts();
  return text;
}

}  // namespace

Kernel::Kernel(const Function& source, const Module& module)
    : function(source),
      dynamic_shared_limit(kSharedBytesWithoutOptIn -
                           std::min(source.static_shared_bytes, kSharedBytesWithoutOptIn)) {
  for (const Statement& statement : source.statements) actions.push_back(decode(statement, module));
}

void run(const Launch& launch, const GlobalMemory& memory) {
  check_limits(launch);
  Watchdog watchdog;
  std::list<RunningBlock> resident;
  for (std::uint64_t next = 0; next < volume(launch.grid) || !resident.empty();) {
    while (next < volume(launch.grid) && resident.size() < kMultiprocessors) {
      resident.emplace_back(launch, memory, watchdog, next++);
    }
    bool progress = false;
    for (RunningBlock& block : resident) progress = block.run_round() || progress;
    const auto ended =
        resident.remove_if([](const RunningBlock& block) { return block.finished(); });
    if (!progress && ended == 0) {
      throw Fault(CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock in {}", resident.front().whereabouts());
    }
    if (watchdog.end_round(ended > 0)) {
      throw Fault(CUDA_ERROR_LAUNCH_TIMEOUT,
                  "deadlock: threads spin on memory that no running block changes, and {} blocks "
                  "have yet to start{}",
                  volume(launch.grid) - next, whereabouts_of(resident));
    }
  }
}

}  // namespace attnjit::emulator
