// A block with its warps.
#pragma once

#include <deque>
#include <string>

#include "tools/emulator/running_warp.hpp"

namespace attnjit::emulator {

class RunningBlock {
 public:
  // Joins the cluster, with the next rank.
  RunningBlock(const Launch& launch, const Extent& index, const GlobalMemory& memory,
               Watchdog& watchdog, Cluster& cluster);

  // Gives each warp a slice, and returns whether any did anything.
  bool run_round();

  [[nodiscard]] bool finished() const { return block_.has_ended; }

  // The instructions that its warps are at.
  [[nodiscard]] std::string whereabouts() const;

 private:
  void end();

  std::uint64_t number_;
  Block block_;
  std::deque<RunningWarp> warps_;
};

}  // namespace attnjit::emulator
