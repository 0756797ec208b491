// The table of keys' common parts, with which kernels correct dQ, as
// templates/scores/residue.cuh explains, and quantise keys more finely.
#pragma once

#include "runtime/call/problem.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/launch/scratch.hpp"
#include "templates/abi/arguments.h"

namespace attnjit::runtime {

class CommonKeys {
 public:
  CommonKeys() = default;
  CommonKeys(const Shape& shape, Scratch& scratch);

  // Enqueues the work, and returns the table. `row_gradients` may be absent, if all are zero.
  [[nodiscard]] kernel::CommonKeys write(const Plan& plan, const Problem& problem,
                                         const View& row_gradients, float least_gain,
                                         unsigned* tickets, Queue& queue) const;

  explicit operator bool() const { return table_.sequences > 0; }

 private:
  kernel::CommonKeys table_{};
};

}  // namespace attnjit::runtime
