#include "tools/emulator/running_cluster.hpp"

#include <algorithm>

namespace attnjit::emulator {
namespace {

constexpr int kLongestLead = 32;

}  // namespace

RunningCluster::RunningCluster(const Launch& launch, std::uint64_t number,
                               const GlobalMemory& memory, Watchdog& watchdog)
    : leader_(number % volume(launch.cluster_extent())) {
  const Extent extent = launch.cluster_extent();
  const Extent cluster_index = index_in(quotient(launch.grid, extent), number);
  for (std::uint64_t rank = 0; rank < volume(extent); ++rank) {
    Extent index = index_in(extent, rank);
    for (int axis = 0; axis < 3; ++axis) index[axis] += cluster_index[axis] * extent[axis];
    blocks_.emplace_back(launch, index, memory, watchdog, cluster_);
  }
}

// Blocks in step would hide the races between them. So one runs ahead until it must wait, and which
// one differs from cluster to cluster. The lead is bounded because it may be spinning.
bool RunningCluster::run_round() {
  bool progress = blocks_[leader_].run_round();
  if (progress && ++lead_ < kLongestLead) return true;
  lead_ = 0;
  for (std::size_t rank = 0; rank < blocks_.size(); ++rank) {
    if (rank != leader_) progress = blocks_[rank].run_round() || progress;
  }
  return progress;
}

bool RunningCluster::finished() const {
  return std::all_of(blocks_.begin(), blocks_.end(),
                     [](const auto& block) { return block.finished(); });
}

std::string RunningCluster::whereabouts() const {
  std::string text;
  for (const RunningBlock& block : blocks_) {
    if (!block.finished()) text += (text.empty() ? "" : "\n") + block.whereabouts();
  }
  return text;
}

}  // namespace attnjit::emulator
