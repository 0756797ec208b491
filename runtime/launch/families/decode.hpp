// The decode family's split-KV schedule, and the workspace that holds the splits' partial results.
#pragma once

#include "runtime/call/problem.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/launch/scratch.hpp"
#include "runtime/plan/plan.hpp"
#include "templates/abi/decode_arguments.h"

namespace attnjit::runtime {

// Its size holds for any device and schedule. It is empty if no keys can be split.
struct SplitWorkspace {
  SplitWorkspace() = default;
  SplitWorkspace(const Shape& shape, Scratch& scratch);

  View rows, slots;
  kernel::SplitMode split_mode = kernel::SplitMode::fixed_count;
  std::int64_t splits = 1;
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
