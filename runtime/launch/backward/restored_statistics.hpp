// A backward that has only the LSE first restores the statistics, in the workspace.
#pragma once

#include "runtime/call/problem.hpp"
#include "runtime/launch/scratch.hpp"
#include "runtime/plan/plan.hpp"

namespace attnjit::runtime {

class RestoredStatistics {
 public:
  RestoredStatistics() = default;

  // The forward may run again, and take the start of the workspace. `scratch` must lie beyond that.
  RestoredStatistics(const Shape& shape, Scratch& scratch);

  // Enqueues the work, and returns the statistics. The plan is the forward's.
  [[nodiscard]] View write(const Plan& plan, const Problem& problem, void* workspace,
                           CUstream stream) const;

 private:
  View statistics_, has_large_lse_, unused_row_;
};

}  // namespace attnjit::runtime
