// The ordered backward's part of the workspace.
#pragma once

#include "runtime/call/shape.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/launch/scratch.hpp"
#include "templates/abi/ordered_arguments.h"

namespace attnjit::runtime {

class OrderedBlocks {
 public:
  OrderedBlocks() = default;
  OrderedBlocks(const Shape& shape, Scratch& scratch);

  explicit operator bool() const { return table_.queries > 0; }

  [[nodiscard]] const kernel::OrderedBlocks& table() const { return table_; }

  // For a kernel that runs without the helper that does this in passing.
  void clear_turns(Queue& queue) const { queue.fill_with_zeros(turns_); }

 private:
  kernel::OrderedBlocks table_{};
  View turns_;
};

}  // namespace attnjit::runtime
