// The host's half of the tile scheduler: how a kernel's work is divided among its blocks, and the
// workspace that this takes.
#pragma once

#include "runtime/call/shape.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/launch/tiles/mask_summary.hpp"
#include "runtime/launch/tiles/sparse_ranges.hpp"
#include "runtime/launch/tiles/splits.hpp"
#include "runtime/plan/plan.hpp"
#include "templates/abi/arguments.h"

namespace attnjit::runtime {

// Whether blocks find their tiles by arithmetic. Otherwise a helper lists them.
inline bool has_regular_tiles(const Shape& shape) {
  return !shape.is_ragged() && !shape.is_sparse();
}

// Room for the lists of tiles, for what kernels read of a mask, and for the tickets of grids that
// draw their tiles; on any device and with any schedule.
class TileWorkspace {
 public:
  TileWorkspace(const Shape& shape, bool is_backward, Scratch& scratch);

  // Divides the kernel's tiles of this many heads among at most `blocks`, and returns how many to
  // launch. The splits must be set. For a varlen batch or a sparse mask it enqueues the helpers
  // that list the tiles, which also clear the tickets.
  std::int64_t schedule(kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                        const Shape& shape, std::int64_t heads, std::int64_t blocks,
                        const Device& device, Queue& queue) const;

  [[nodiscard]] unsigned* first_ticket() const;

  RangeWorkspace ranges;
  SummaryWorkspace summary;
  View tickets;  // absent where no grid draws

 private:
  char* lists_ = nullptr;
};

// At most so many are in the grid that `schedule` has described.
std::int64_t work_items_of(const kernel::MainloopArguments& mainloop, const Shape& shape);

// The blocks of a kernel that run at once. No margin takes the last multiprocessor.
std::int64_t resident_blocks(const generator::Kernel& kernel, const Device& device,
                             std::int64_t sm_margin);

}  // namespace attnjit::runtime
