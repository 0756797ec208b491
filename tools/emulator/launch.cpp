#include "tools/emulator/launch.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <list>

#include "tools/emulator/fault.hpp"
#include "tools/emulator/instructions/decoder.hpp"
#include "tools/emulator/running_cluster.hpp"

namespace attnjit::emulator {
namespace {

constexpr std::size_t kSharedBytesWithoutOptIn = std::size_t{48} * 1024;
constexpr unsigned kMostBlocksInCluster = 8;  // the portable limit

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

void check_clusters(const Launch& launch) {
  const Function& function = launch.kernel.function;
  const Extent extent = launch.cluster_extent();
  if (function.needs_cluster && !launch.has_clusters()) {
    throw Fault(CUDA_ERROR_INVALID_CLUSTER_SIZE, "the kernel needs a cluster's dimensions");
  }
  if (function.cluster && extent != *function.cluster) {
    throw Fault(CUDA_ERROR_INVALID_CLUSTER_SIZE, "a cluster cannot be {}: the kernel's is {}",
                fmt::join(extent, " x "), fmt::join(*function.cluster, " x "));
  }
  const unsigned most = std::min(function.most_blocks_in_cluster, kMostBlocksInCluster);
  if (volume(extent) == 0 || volume(extent) > most) {
    throw Fault(CUDA_ERROR_INVALID_CLUSTER_SIZE,
                "a cluster cannot be {}: the kernel takes {} blocks at most",
                fmt::join(extent, " x "), most);
  }
  if (modulo(launch.grid, extent) != Extent{}) {
    throw Fault(CUDA_ERROR_INVALID_CLUSTER_SIZE, "clusters of {} do not divide a grid of {}",
                fmt::join(extent, " x "), fmt::join(launch.grid, " x "));
  }
}

std::string whereabouts_of(const std::list<RunningCluster>& clusters) {
  std::string text;
  for (const RunningCluster& cluster : clusters) text += "\n" + cluster.whereabouts();
  return text;
}

}  // namespace

Kernel::Kernel(const Function& source, const Module& module)
    : function(source),
      dynamic_shared_limit(kSharedBytesWithoutOptIn -
                           std::min(source.static_shared_bytes, kSharedBytesWithoutOptIn)) {
  for (const Statement& statement : source.statements) actions.push_back(decode(statement, module));
}

std::size_t resident_clusters(const Launch& launch) {
  check_clusters(launch);
  return std::max<std::size_t>(kMultiprocessors / volume(launch.cluster_extent()), 1);
}

void run(const Launch& launch, const GlobalMemory& memory) {
  check_limits(launch);
  const std::size_t room = resident_clusters(launch);
  const std::uint64_t blocks_in_cluster = volume(launch.cluster_extent());
  const std::uint64_t clusters = volume(launch.grid) / blocks_in_cluster;
  Watchdog watchdog;
  std::list<RunningCluster> resident;
  for (std::uint64_t next = 0; next < clusters || !resident.empty();) {
    while (next < clusters && resident.size() < room)
      resident.emplace_back(launch, next++, memory, watchdog);
    bool progress = false;
    for (RunningCluster& cluster : resident) progress = cluster.run_round() || progress;
    if (!progress) {
      throw Fault(CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock in {}", resident.front().whereabouts());
    }
    const auto ended =
        resident.remove_if([](const RunningCluster& cluster) { return cluster.finished(); });
    if (watchdog.end_round(ended > 0)) {
      throw Fault(CUDA_ERROR_LAUNCH_TIMEOUT,
                  "deadlock: threads spin on memory that no running block changes, and {} blocks "
                  "have yet to start{}",
                  (clusters - next) * blocks_in_cluster, whereabouts_of(resident));
    }
  }
}

}  // namespace attnjit::emulator
