// A sparse mask reaches a kernel as ranges of columns for each of its tiles. Helpers write them to
// the workspace before every pass, from the caller's lists or else from the mask function.
#pragma once

#include "runtime/call/shape.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/launch/scratch.hpp"
#include "runtime/plan/plan.hpp"
#include "templates/abi/sparse_arguments.h"

namespace attnjit::runtime {

// Which batch entries and heads have ranges of their own.
struct MaskPlanes {
  explicit MaskPlanes(const Shape& shape);

  std::int64_t batch;
  std::int64_t heads;
};

// The slots of all that one head has.
std::int64_t tile_slots(const Shape& shape, bool key_rows, std::int64_t tile_rows);

// Of all heads, with the shortest tiles that a schedule may have.
std::int64_t most_sparse_tiles(const Shape& shape, bool is_backward);

// It has room for any schedule, and is empty unless the call is sparse.
class RangeWorkspace {
 public:
  RangeWorkspace() = default;
  RangeWorkspace(const Shape& shape, bool is_backward, Scratch& scratch);

  // Enqueues the helpers, and returns what the kernel reads.
  [[nodiscard]] kernel::RangeTable write(const generator::Kernel& kernel, const Shape& shape,
                                         const kernel::Call& call, const Device& device,
                                         Queue& queue) const;

  [[nodiscard]] std::int64_t mask_lines() const { return mask_lines_; }

 private:
  void write_from_lists(kernel::RangeJob job, const Shape& shape, std::int64_t tiles,
                        const Device& device, Queue& queue) const;

  char* tiles_ = nullptr;
  char* ranges_ = nullptr;
  std::int64_t most_ranges_ = 0;
  char* mask_bits_ = nullptr;
  std::int64_t mask_lines_ = 0;
  View counters_;  // of claimed ranges, and then each chain's first link; they start at zero
  char* links_ = nullptr;
};

}  // namespace attnjit::runtime
