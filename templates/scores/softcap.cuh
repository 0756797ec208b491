// Softcap: cap * tanh(x), where x is the scaled product over the cap. The hardware's tanh has a
// relative error of 5e-4, which a cap of 50 would magnify. This has about 1e-6.
//
// Most scores lie within the cap. There tanh(x) / x is a short polynomial, which needs neither an
// exponential nor a reciprocal. A score gets the same bits whether or not all its block lies there,
// since the backward's blocks are not the forward's.
#pragma once

#include "core/fragment.cuh"

namespace attnjit::kernel {

// The score after the scale and the built-in transforms is value * factor.
struct TransformedScore {
  float value;
  float factor;
  float derivative;  // in the scaled product; the scale itself is applied to dQ and dK
};

DEVICE bool is_near_zero(float x) { return fabsf(x) <= 1; }

// factor * tanh(x) / x near zero, by a minimax fit. The factor goes into the coefficients, once.
DEVICE float tanh_ratio(float square, float factor) {
  constexpr float kCoefficients[] = {0.0169064f, -0.05176828f, 0.1328849f, -0.3333028f, 1};
  float sum = __fmul_rn(-0.0031265737f, factor);
  UNROLL for (const float each : kCoefficients) sum = fmaf(sum, square, __fmul_rn(each, factor));
  return sum;
}

template <bool kIsNearZero>
DEVICE TransformedScore capped(float product, float scale, float scale_over_cap, float cap) {
  const float x = __fmul_rn(product, scale_over_cap);
  const bool is_near = kIsNearZero || is_near_zero(x);
  const float near_factor = tanh_ratio(__fmul_rn(x, x), scale);
  const float far = fmaf(-2.f, ptx::reciprocal(ptx::exp2(x * (2 * kLog2E)) + 1), 1.f);
  const float tangent = is_near ? product * near_factor * ptx::reciprocal(cap) : far;
  return {is_near ? product : far, is_near ? near_factor : cap, fmaf(-tangent, tangent, 1.f)};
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
