// Softcap: cap * tanh(x), where x is the scaled product over the cap. The hardware's tanh has a
// relative error of 5e-4, which a cap of 50 would magnify. This has about 1e-6.
//
// Most scores lie within the cap. There tanh(x) / x is a short polynomial, which needs neither an
// exponential nor a reciprocal. A score gets the same bits whether or not all its block lies there,
// since the backward's blocks are not the forward's.
#pragma once

#include "core/fragment.cuh"

namespace attnjit::kernel {

DEVICE bool is_near_zero(float x) { return fabsf(x) <= 1; }

// A minimax fit. Folding the scale into its coefficients saves an instruction, and is slower.
DEVICE float tanh_near_zero(float x) {
  constexpr float kCoefficients[] = {0.0169064f, -0.05176828f, 0.1328849f, -0.3333028f, 1};
  const float square = __fmul_rn(x, x);
  float sum = -0.0031265737f;
  UNROLL for (const float each : kCoefficients) sum = fmaf(sum, square, each);
  return __fmul_rn(sum, x);
}

template <bool kIsNearZero>
DEVICE float softcap_tanh(float x) {
  const float near = tanh_near_zero(x);
  const float far = fmaf(-2.f, ptx::reciprocal(ptx::exp2(x * (2 * kLog2E)) + 1), 1.f);
  return kIsNearZero || is_near_zero(x) ? near : far;
}

// Of a warp's products.
template <int kColumns>
DEVICE bool are_near_zero(const ScoreChanges& changes, const Accumulator<kColumns>& products) {
  float chains[4] = {};
  UNROLL for (int i = 0; i < products.kValues; ++i) {
    chains[i % 4] = fmaxf(chains[i % 4], fabsf(products.values[i]));
  }
  const float most = fmaxf(fmaxf(chains[0], chains[1]), fmaxf(chains[2], chains[3]));
  return __all_sync(kAllLanes, is_near_zero(__fmul_rn(most, changes.scale_over_softcap)));
}

}  // namespace attnjit::kernel
