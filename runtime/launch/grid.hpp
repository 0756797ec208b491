// The host's half of the tile scheduler: how a kernel's work is divided among its blocks, and the
// workspace that this takes.
#pragma once

#include <algorithm>
#include <cstddef>

#include "runtime/call/shape.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/launch/sparse_ranges.hpp"
#include "runtime/plan/plan.hpp"
#include "templates/abi/arguments.h"

namespace attnjit::runtime {

// The start of the workspace: lists of tiles, unfinished sums and a sparse mask's ranges. Its size
// holds for any device and schedule.
struct GridWorkspace {
  GridWorkspace(const Shape& shape, bool is_backward, void* workspace = nullptr);

  char* data;
  std::size_t list_bytes = 0;
  std::size_t sum_bytes = 0;
  RangeWorkspace ranges;
  std::size_t bytes = 0;

  [[nodiscard]] char* sums() const { return data + list_bytes; }
};

// The blocks of a kernel that run at once.
std::int64_t resident_blocks(const generator::Kernel& kernel, const Device& device);

// Schedules the kernel's tiles over this many heads, and returns the blocks to launch. For a varlen
// batch or a sparse mask it enqueues the helpers that list them.
std::int64_t schedule_tiles(kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                            const Shape& shape, std::int64_t heads, const Device& device,
                            const GridWorkspace& workspace, Queue& queue);

// Calls action(slice_of) for each launch that the kernel needs. slice_of(view) gives that launch's
// columns of a matrix as wide as the values. Where two overlap, they write the same bits.
template <class Action>
void for_each_value_slice(const generator::Kernel& kernel, Action action) {
  const std::int64_t size = kernel.variant.value_size;
  const std::int64_t slice = kernel.value_slice > 0 ? kernel.value_slice : size;
  for (std::int64_t end = slice; end < size + slice; end += slice) {
    action([=](const View& view) { return view.columns(std::min(end, size) - slice, slice); });
  }
}

// Among how many blocks the fused backward splits the queries of each key head.
int fused_query_splits(const generator::Kernel& kernel, const Shape& shape, const Device& device);

// The Hopper family's blocks are persistent, and the portable family's take one split each.
std::int64_t fused_blocks(const generator::Kernel& kernel, std::int64_t splits,
                          const Device& device);

}  // namespace attnjit::runtime
