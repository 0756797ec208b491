// CUDA's mathematical functions, with their derivatives.
#pragma once

#include "functions/accurate_tanh.cuh"
#include "functions/real.cuh"

namespace attnjit::kernel::dual {

// The value y and the derivative are expressions in x.
#define ATTNJIT_RULE(name, value_at_x, derivative_at_x) \
  DEVICE Real name(Real a) {                            \
    const float x = a.value;                            \
    const float y = value_at_x;                         \
    return chain(y, a, derivative_at_x);                \
  }

// These give a function its names with and without an f.
#define ATTNJIT_SMOOTH(name, derivative_at_x)          \
  ATTNJIT_RULE(name##f, ::name##f(x), derivative_at_x) \
  DEVICE Real name(Real a) { return name##f(a); }

#define ATTNJIT_STEPWISE(name)                               \
  DEVICE Real name##f(Real a) { return ::name##f(a.value); } \
  DEVICE Real name(Real a) { return name##f(a); }

constexpr float kLog10E = 0.4342944819032518f;
constexpr float kErfDerivativeAtZero = 1.1283791670955126f;

ATTNJIT_SMOOTH(exp, y)
ATTNJIT_SMOOTH(exp2, kLn2* y)
ATTNJIT_SMOOTH(expm1, y + 1)
ATTNJIT_SMOOTH(log, ptx::reciprocal(x))
ATTNJIT_SMOOTH(log2, kLog2E* ptx::reciprocal(x))
ATTNJIT_SMOOTH(log10, kLog10E* ptx::reciprocal(x))
ATTNJIT_SMOOTH(log1p, ptx::reciprocal(1 + x))
ATTNJIT_SMOOTH(sqrt, 0.5f * ptx::reciprocal(y))
ATTNJIT_SMOOTH(rsqrt, -0.5f * y * y * y)
ATTNJIT_SMOOTH(sin, ::cosf(x))
ATTNJIT_SMOOTH(cos, -::sinf(x))
ATTNJIT_SMOOTH(tan, ::fmaf(y, y, 1.f))
ATTNJIT_SMOOTH(asin, ::rsqrtf(::fmaf(-x, x, 1.f)))
ATTNJIT_SMOOTH(acos, -::rsqrtf(::fmaf(-x, x, 1.f)))
ATTNJIT_SMOOTH(atan, ptx::reciprocal(::fmaf(x, x, 1.f)))
ATTNJIT_SMOOTH(sinh, ::coshf(x))
ATTNJIT_SMOOTH(cosh, ::sinhf(x))
ATTNJIT_SMOOTH(erf, kErfDerivativeAtZero* ::__expf(-x* x))
ATTNJIT_SMOOTH(erfc, -kErfDerivativeAtZero* ::__expf(-x* x))
ATTNJIT_SMOOTH(fabs, float(x > 0) - float(x < 0))
ATTNJIT_RULE(tanhf, accurate_tanh(x), ::fmaf(-y, y, 1.f))
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming): CUDA's names
ATTNJIT_RULE(__expf, ::__expf(x), y)
ATTNJIT_RULE(__logf, ::__logf(x), ptx::reciprocal(x))
ATTNJIT_RULE(__sinf, ::__sinf(x), ::__cosf(x))
ATTNJIT_RULE(__cosf, ::__cosf(x), -::__sinf(x))
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming)
ATTNJIT_STEPWISE(floor)
ATTNJIT_STEPWISE(ceil)
ATTNJIT_STEPWISE(trunc)
ATTNJIT_STEPWISE(rint)
ATTNJIT_STEPWISE(round)

#undef ATTNJIT_RULE
#undef ATTNJIT_SMOOTH
#undef ATTNJIT_STEPWISE

DEVICE bool isnan(Real a) { return a.value != a.value; }
DEVICE bool isinf(Real a) { return ::fabsf(a.value) == infinity(); }
DEVICE bool isfinite(Real a) { return ::fabsf(a.value) < infinity(); }

DEVICE Real powf(Real a, Real b) {
  const float power = ::powf(a.value, b.value);
  return chain(power, a, b.value == 0 ? 0 : b.value * ::powf(a.value, b.value - 1), b,
               power == 0 ? 0 : power * ::logf(a.value));
}

DEVICE Real fmodf(Real a, Real b) {
  return chain(::fmodf(a.value, b.value), a, 1, b, -::truncf(a.value / b.value));
}

DEVICE Real fmaf(Real a, Real b, Real c) {
  return chain(::fmaf(a.value, b.value, c.value), a * b, 1, c, 1);
}

DEVICE Real fmaxf(Real a, Real b) { return a >= b || isnan(b) ? a : b; }
DEVICE Real fminf(Real a, Real b) { return a <= b || isnan(b) ? a : b; }

DEVICE Real abs(Real a) { return fabsf(a); }
DEVICE Real tanh(Real a) { return tanhf(a); }
DEVICE Real pow(Real a, Real b) { return powf(a, b); }
DEVICE Real fmod(Real a, Real b) { return fmodf(a, b); }
DEVICE Real fmax(Real a, Real b) { return fmaxf(a, b); }
DEVICE Real fmin(Real a, Real b) { return fminf(a, b); }
DEVICE Real max(Real a, Real b) { return fmaxf(a, b); }
DEVICE Real min(Real a, Real b) { return fminf(a, b); }

}  // namespace attnjit::kernel::dual
