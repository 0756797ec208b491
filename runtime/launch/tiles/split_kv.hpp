// What the families that pack a GQA group into a tile and split its keys have in common.
#pragma once

#include "runtime/launch/launcher.hpp"
#include "templates/abi/decode_arguments.h"

namespace attnjit::runtime {

inline std::int64_t all_rows(const Shape& shape) {
  return shape.batch * shape.queries * shape.heads();
}

// All but the grid and the splits' workspace.
kernel::DecodeArguments operands_of(const Problem& problem);

// Finishes the rows whose keys were split, with at most so many blocks for each slice of columns.
void launch_merge(const kernel::DecodeArguments& arguments, const Work& work,
                  std::int64_t most_blocks);

}  // namespace attnjit::runtime
