// Rounds fixed-point sums to a gradient's type.
#pragma once

#include "helpers/fixed_point.cuh"

namespace attnjit::kernel {

template <class Config>
DEVICE void round_sums(const RoundSumsArguments& args) {
  const FixedPointUnit unit(args.source);
  NO_UNROLL for (long long i = blockIdx.x * kHelperThreads + threadIdx.x; i < args.count;
                 i += gridDim.x * kHelperThreads) {
    store_element(args.result_type, args.result + i * bytes_of(args.result_type),
                  unit.from_units(args.source.sums[i]));
  }
}

}  // namespace attnjit::kernel
