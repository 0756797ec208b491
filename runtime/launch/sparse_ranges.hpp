// A sparse mask reaches a kernel as runs of columns for each of its tiles. Helpers write them to
// the workspace before every pass, from the caller's lists or else from the mask function.
#pragma once

#include "runtime/call/shape.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/launch/scratch.hpp"
#include "runtime/plan/plan.hpp"

namespace attnjit::runtime {

// Which batch entries and heads have runs of their own.
struct MaskPlanes {
  explicit MaskPlanes(const Shape& shape);

  std::int64_t batch;
  std::int64_t heads;
};

// The slots of all that one head has.
std::int64_t tile_slots(const Shape& shape, bool key_rows, std::int64_t tile_rows);

// It has room for any schedule, and is empty unless the call is sparse.
class RunWorkspace {
 public:
  RunWorkspace() = default;
  RunWorkspace(const Shape& shape, bool is_backward, Scratch& scratch);

  // Enqueues the helpers, and returns what the kernel reads.
  [[nodiscard]] kernel::RunTable write(const generator::Kernel& kernel, const Shape& shape,
                                       const kernel::Call& call, const Device& device,
                                       Queue& queue) const;

  [[nodiscard]] std::int64_t answer_lines() const { return answer_lines_; }

 private:
  void write_from_lists(kernel::RunJob job, const Shape& shape, std::int64_t tiles,
                        const Device& device, Queue& queue) const;

  char* tiles_ = nullptr;
  char* runs_ = nullptr;
  std::int64_t most_runs_ = 0;
  char* answers_ = nullptr;
  std::int64_t answer_lines_ = 0;
  View counters_;  // of claimed runs, and then each chain's first entry; they start at zero
  char* links_ = nullptr;
};

}  // namespace attnjit::runtime
