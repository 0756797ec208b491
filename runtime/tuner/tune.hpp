#pragma once

#include "runtime/tuner/search.hpp"

namespace attnjit::runtime {

struct TunedCall {
  Attention call;
  bool backward = false;
  generator::Layout layout = generator::Layout::even_heads;  // unless its tensors have a worse one
};

// Without a timer, it measures the GPU's own time.
std::vector<KernelTuning> tune_calls(std::span<const TunedCall> calls, const TuningOptions& options,
                                     const Timer& timer = {});

}  // namespace attnjit::runtime
