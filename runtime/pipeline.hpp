// What the Hopper family's kernels share, worked out for each call: tensor maps and the grid.
#pragma once

#include <cstddef>

#include "runtime/plan.hpp"
#include "runtime/problem.hpp"
#include "templates/arguments.h"

namespace attnjit::runtime {

// What only the backward has.
struct GradientSources {
  View grad_out;
  View terms;
};

// Describes the call and its tensors to this kernel. The problem must have rows or keys.
void describe_inputs(kernel::Pipeline& pipeline, const generator::Kernel& kernel,
                     const Problem& problem, const GradientSources& gradient = {});

// The workspace that `deal_tiles` needs, for tiles of queries or of keys.
std::size_t tile_list_bytes(const Shape& shape, std::int64_t rows);

// Shares out the kernel's tiles over this many heads, and returns the blocks to launch. For a
// ragged batch it enqueues the kernel that lists them in `workspace`.
std::int64_t deal_tiles(kernel::Pipeline& pipeline, const generator::Kernel& kernel,
                        const Shape& shape, std::int64_t heads, const Device& device,
                        void* workspace, CUstream stream);

}  // namespace attnjit::runtime
