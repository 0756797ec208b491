// Enqueues work on a stream. Everything here needs the call's context to be current.
#pragma once

#include <cstdint>

#include "runtime/plan.hpp"
#include "runtime/view.hpp"

namespace attnjit::runtime {

// `arguments` points to the struct that the kernel takes.
void launch(const LoadedKernel& loaded, std::int64_t blocks, const void* arguments,
            CUstream stream);

// For a kernel that waits for the one before it by itself, and so may start while that one runs.
void launch_early(const LoadedKernel& loaded, std::int64_t blocks, const void* arguments,
                  CUstream stream);

// For helpers that give each warp a row at a time. The rows are counted as a float, since their
// number can pass any integer's range.
void launch_over_rows(const Device& device, generator::Pass pass, double rows,
                      const void* arguments, CUstream stream);

// For a contiguous tensor.
void fill_with_zeros(const View& view, CUstream stream);

}  // namespace attnjit::runtime
