// The host's half of the tile scheduler: how a kernel's work is divided among its blocks, and the
// workspace that this takes.
#pragma once

#include "runtime/call/shape.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/launch/sparse_ranges.hpp"
#include "runtime/plan/plan.hpp"
#include "templates/abi/arguments.h"

namespace attnjit::runtime {

// Whether blocks find their tiles by arithmetic. Otherwise a helper lists them.
inline bool has_regular_tiles(const Shape& shape) {
  return !shape.is_ragged() && !shape.is_sparse();
}

// Room for the lists of tiles and a sparse mask's ranges, on any device and with any schedule.
class TileWorkspace {
 public:
  TileWorkspace(const Shape& shape, bool is_backward, Scratch& scratch);

  // Divides the kernel's tiles of this many heads among at most `blocks`, and returns how many to
  // launch. For a varlen batch or a sparse mask it enqueues the helpers that list them.
  std::int64_t schedule(kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                        const Shape& shape, std::int64_t heads, std::int64_t blocks,
                        const Device& device, Queue& queue) const;

  RangeWorkspace ranges;

 private:
  char* lists_ = nullptr;
};

// The blocks of a kernel that run at once.
std::int64_t resident_blocks(const generator::Kernel& kernel, const Device& device);

}  // namespace attnjit::runtime
