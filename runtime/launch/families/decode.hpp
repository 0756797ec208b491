// How the decode family's blocks share a call, and the workspace in which their parts meet.
#pragma once

#include "runtime/call/problem.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/launch/scratch.hpp"
#include "runtime/plan/plan.hpp"
#include "templates/abi/decode_arguments.h"

namespace attnjit::runtime {

// Its size holds for any device and schedule. It is empty if no keys can be cut.
struct SplitWorkspace {
  SplitWorkspace() = default;
  SplitWorkspace(const Shape& shape, Scratch& scratch);

  View rows, slots;
  kernel::Cut cut = kernel::Cut::by_count;
  std::int64_t parts = 1;
  std::int64_t room = 1;
};

// Ready to launch. The problem must have rows.
class DecodeLaunch {
 public:
  DecodeLaunch(const Plan& plan, const Problem& problem, const SplitWorkspace& workspace);

  void enqueue(Queue& queue) const;

 private:
  const Plan& plan_;
  const LoadedKernel& loaded_;
  kernel::DecodeArguments arguments_;
};

}  // namespace attnjit::runtime
