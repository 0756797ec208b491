// Whether two tensors have a byte in common.
#pragma once

#include "runtime/call/view.hpp"

namespace attnjit::runtime {

// True is certain. So is false, unless the tensors interleave at unrelated strides: the search then
// gives up after a few hundred steps.
bool share_memory(const View& a, const View& b);

}  // namespace attnjit::runtime
