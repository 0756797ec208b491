// A warp with its place in the code. Lanes may diverge; those that are furthest behind run first,
// which brings them together again.
#pragma once

#include <string>
#include <vector>

#include "tools/emulator/launch.hpp"

namespace attnjit::emulator {

class RunningWarp {
 public:
  RunningWarp(const Launch& launch, const Extent& block_index, Block& block, int index);
  RunningWarp(const RunningWarp&) = delete;
  RunningWarp& operator=(const RunningWarp&) = delete;
  ~RunningWarp() = default;

  // Runs until the warp yields, ends, or has no lane that can go on. Returns whether it did
  // anything.
  bool run_slice();

  [[nodiscard]] bool finished() const { return paths_.empty(); }

  // For when the whole block has finished.
  void finish_bulk_stores();

  // The instructions that its lanes are at.
  [[nodiscard]] std::string whereabouts() const;

 private:
  struct Path {
    std::size_t statement;
    LaneMask lanes;
  };

  Outcome step(std::size_t path_index);
  void add_path(std::size_t statement, LaneMask lanes);

  const Kernel& kernel_;
  Warp warp_;
  std::vector<Path> paths_;  // in the order of their statements
  int resting_slices_ = 0;
};

}  // namespace attnjit::emulator
