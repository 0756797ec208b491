// A mask tensor reaches a kernel as a summary and mask bits, which a helper writes to the workspace
// once for the forward, and once for all passes of the backward.
#pragma once

#include "runtime/call/problem.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/launch/scratch.hpp"
#include "templates/abi/sparse_arguments.h"

namespace attnjit::runtime {

// It is empty unless some kernel of the call may read a summary.
class SummaryWorkspace {
 public:
  SummaryWorkspace() = default;
  SummaryWorkspace(const Shape& shape, bool is_backward, Scratch& scratch);

  explicit operator bool() const { return table_.strips > 0; }

  [[nodiscard]] const kernel::MaskSummary& table() const { return table_; }

  // Enqueues the helper, which also clears the tickets.
  void write(const Problem& problem, unsigned* tickets, const Plan& plan, Queue& queue) const;

 private:
  kernel::MaskSummary table_{};
};

}  // namespace attnjit::runtime
