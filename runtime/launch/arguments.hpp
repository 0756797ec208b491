// From a validated call to the structs that kernels take.
#pragma once

#include "runtime/call/shape.hpp"
#include "templates/abi/helper_arguments.h"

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

// Kernels read a tensor's first element even where a length of zero leaves it none. They then get
// `stand_in`, which must be readable, and hide what they find.
kernel::Call call_of(const Shape& shape, std::int64_t stored_key_heads, const void* stand_in);

}  // namespace attnjit::runtime
