// The hyperbolic tangent of score functions.
#pragma once

#include "ptx/math.cuh"

namespace attnjit::kernel {

// To a relative error of 2e-6. The hardware's tanh has 5e-4, which a factor of 50 on the result
// would magnify.
DEVICE float accurate_tanh(float x) {
  const float square = __fmul_rn(x, x);
  const float small = fmaf(__fmul_rn(fmaf(square, 2.f / 15, -1.f / 3), square), x, x);
  const float large = fmaf(-2.f, ptx::reciprocal(ptx::exp2(x * (2 * kLog2E)) + 1), 1.f);
  return fabsf(x) < 0.125f ? small : large;
}

}  // namespace attnjit::kernel
