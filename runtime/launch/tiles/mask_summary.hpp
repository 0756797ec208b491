// A mask tensor reaches a kernel as a summary and mask bits, which a helper writes. Where the
// caller gives room to keep them, that is once in a step. Otherwise they go to the workspace, once
// for the forward and once for all passes of the backward.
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

  // The room that a summary takes from the forward to the backward; none where nothing is gained.
  // It goes by neither the device nor the caller's choice of kernels, so the two always agree.
  static std::size_t kept_bytes(const Shape& shape);

  // Whether it lies in the caller's `mask_summary`.
  [[nodiscard]] bool is_kept() const { return is_kept_; }

  explicit operator bool() const { return table_.strips > 0; }

  [[nodiscard]] const kernel::MaskSummary& table() const { return table_; }

  // Enqueues the helper, which also clears the tickets.
  void write(const Problem& problem, unsigned* tickets, const Plan& plan, Queue& queue) const;

 private:
  kernel::MaskSummary table_{};
  bool is_kept_ = false;
};

}  // namespace attnjit::runtime
