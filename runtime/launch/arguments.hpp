// From a validated call to the structs that kernels take.
#pragma once

#include "runtime/call/problem.hpp"
#include "templates/abi/helper_arguments.h"
#include "templates/abi/sparse_arguments.h"

namespace attnjit::runtime {

using kernel::divisor_of;

kernel::Element element_of(DType dtype);

kernel::RowView row_view(const View& view);
kernel::MatrixView matrix_view(const View& view);
kernel::StridedView strided_view(const View& view);

// The batch entries, groups and heads that a tensor has, and those that it broadcasts over.
kernel::OuterAxes kept_axes(const View& view);
kernel::OuterAxes summed_axes(const View& view, const Shape& shape);

kernel::SequenceLayout sequence_layout(const Shape& shape);
kernel::Heads heads_of(const Shape& shape, std::int64_t stored_key_heads);
kernel::DropoutOptions dropout_options(const Shape& shape);

kernel::BlockLists block_lists_of(const BlockViews& blocks);

kernel::Call call_of(const Problem& problem);

}  // namespace attnjit::runtime
