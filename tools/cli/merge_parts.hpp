// What attnjit run does with a file of partial results.
#pragma once

#include "runtime/reference/host_tensor.hpp"

namespace attnjit::cli {

// From out_parts and lse_parts, stacked along their first axis, to out and lse.
reference::Tensors merge_parts(const reference::HostTensor& outs,
                               const reference::HostTensor& lses);

}  // namespace attnjit::cli
