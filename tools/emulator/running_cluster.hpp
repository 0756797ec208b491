// Blocks that start together and can reach each other's shared memory. In a launch without
// clusters, each block is a cluster of its own.
#pragma once

#include <deque>
#include <string>

#include "tools/emulator/running_block.hpp"

namespace attnjit::emulator {

class RunningCluster {
 public:
  RunningCluster(const Launch& launch, std::uint64_t number, const GlobalMemory& memory,
                 Watchdog& watchdog);

  // Returns whether any block did anything.
  bool run_round();

  [[nodiscard]] bool finished() const;
  [[nodiscard]] std::string whereabouts() const;

 private:
  Cluster cluster_;
  std::deque<RunningBlock> blocks_;
  std::size_t leader_;
  int lead_ = 0;  // the rounds that the leader has had since the others' last
};

}  // namespace attnjit::emulator
