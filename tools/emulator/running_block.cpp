#include "tools/emulator/running_block.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "tools/emulator/fault.hpp"

namespace attnjit::emulator {
namespace {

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

}  // namespace

RunningBlock::RunningBlock(const Launch& launch, const Extent& index, const GlobalMemory& memory,
                           Watchdog& watchdog, Cluster& cluster)
    : number_(number_in(launch.grid, index)),
      block_(memory, watchdog, cluster, parameters_of(launch), shared_end(launch)) {
  cluster.blocks.push_back(&block_);
  block_.threads = volume(launch.block);
  for (int warp = 0; warp * kWarpSize < static_cast<int>(block_.threads); ++warp) {
    warps_.emplace_back(launch, index, block_, warp);
  }
}

bool RunningBlock::run_round() {
  if (finished()) return false;
  bool progress = false;
  try {
    for (RunningWarp& warp : warps_) progress = warp.run_slice() || progress;
    if (std::all_of(warps_.begin(), warps_.end(), [](const auto& warp) { return warp.finished(); }))
      end();
  } catch (const Fault& fault) {
    throw Fault(fault.code(), "block {}, {}", number_, fault.what());
  }
  return progress || finished();
}

void RunningBlock::end() {
  for (RunningWarp& warp : warps_) warp.finish_bulk_stores();
  for (const auto& [address, barrier] : block_.memory_barriers) {
    if (barrier.has_copies()) {
      throw Fault(CUDA_ERROR_LAUNCH_FAILED, "at its end: there is a copy that nobody waited for");
    }
  }
  block_.has_ended = true;
}

std::string RunningBlock::whereabouts() const {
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

}  // namespace attnjit::emulator
