// Runs a user's functions on one query's scores.
#pragma once

#include "abi/helper_arguments.h"
#include "core/base.cuh"

namespace attnjit::kernel {

template <class Config>
DEVICE void evaluate(const EvaluateArguments& args) {
  const int key = blockIdx.x * kHelperThreads + threadIdx.x;
  if (key >= args.key_count) return;
  Evaluation result{args.keys[key].score, 1, 1};
  if constexpr (Config::kMaskFunction) {
    result.is_shown =
        Config::Functions::mask(args.functions, args.sequence, args.head, args.query, key);
  }
  if constexpr (Config::kScoreFunction) {
    const auto changed =
        Config::Functions::score(args.functions, nullptr, {result.score, 1, true, true},
                                 args.sequence, args.head, args.query, key);
    result.score = changed.value;
    result.derivative = changed.derivative;
  }
  args.keys[key] = result;
}

}  // namespace attnjit::kernel
